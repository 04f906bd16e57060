#include "edge.h"
#include "engine.h"
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

namespace tch_checkpoint {

namespace {

struct TileGradient final : autograd::Node {
  autograd::variable_list apply(autograd::variable_list &&gradients) override {
    return std::move(gradients);
  }
};

std::unique_ptr<Edge> if_valid(const Edge &edge) {
  return edge.is_valid() ? std::make_unique<Edge>(edge) : nullptr;
}

const auto &metadata(const Edge &edge) { return edge.function->input_metadata(edge.input_nr); }

} // namespace

uint64_t next_node_number() { return at::sequence_number::peek(); }

std::unique_ptr<Edge> gradient_edge(const RawTensor &tensor) {
  return tensor.defined() ? if_valid(autograd::impl::gradient_edge(tensor)) : nullptr;
}

size_t node_id(const Edge &edge) { return reinterpret_cast<size_t>(edge.function.get()); }
uint32_t input_number(const Edge &edge) { return edge.input_nr; }

// Each thread numbers its own nodes, and a leaf's node has the highest number of all.
bool is_made_since(const Edge &edge, uint64_t number) {
  const auto &node = *edge.function;
  return node.thread_id() == at::RecordFunction::currentThreadId() &&
         number <= node.sequence_nr() && node.sequence_nr() < next_node_number();
}

bool takes_fp16(const Edge &edge) { return metadata(edge).dtype() == at::kHalf; }

bool refuses_selection(const Edge &edge) {
  const auto *node = dynamic_cast<RerunNode *>(edge.function.get());
  return node != nullptr && node->refuses;
}

RawTensor *leaf_of(const Edge &edge) {
  const auto *node = dynamic_cast<autograd::AccumulateGrad *>(edge.function.get());
  return node != nullptr ? new at::Tensor(node->variable) : new at::Tensor();
}

size_t next_count(const Edge &edge) { return edge.function->num_outputs(); }

std::unique_ptr<Edge> next_edge(const Edge &edge, size_t index) {
  return if_valid(edge.function->next_edge(index));
}

void set_next_edge(const Edge &edge, size_t index, const Edge &next) {
  edge.function->next_edges()[index] = next;
}

void cut_next_edge(const Edge &edge, size_t index) { set_next_edge(edge, index, Edge()); }

RawTensor *gradient_example(const Edge &edge) {
  const auto &known = metadata(edge);
#if TORCH_VERSION_MINOR >= 1
  if (known.is_nested_tensor() || known.layout() != at::kStrided) {
    return new at::Tensor();
  }
  return new at::Tensor(at::empty({}, known.options()).expand_symint(known.shape_as_dim_vector()));
#else
  // This release keeps the shape to itself.
  if (known.layout() != at::kStrided) {
    return new at::Tensor();
  }
  return new at::Tensor(at::empty({}, known.options()).expand(known.zeros_like().sizes()));
#endif
}

void lead_to(const RawTensor &tensor, const Edge &edge) {
  const auto node = new_node<TileGradient, NodePointer>();
  node->add_next_edge(edge);
  at::Tensor handle = tensor;
  autograd::set_history(handle, node);
}

std::unique_ptr<TensorList> gradients_of(const RawTensor &output, const RawTensor &gradient,
                                         const TensorList &inputs, bool creates_graph) {
  // Backward would inherit it from this thread.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  // A device's own thread would let go of the gradients some time after this returns.
  const ThreadsOff on_this_thread;
  return std::make_unique<TensorList>(
      TensorList{autograd::grad({output}, inputs.tensors, {gradient}, true, creates_graph, true)});
}

bool keeps_graph() { return autograd::get_current_graph_task_keep_graph(); }

bool exchange_autocast_cache(bool enabled) {
  const bool before = at::autocast::is_autocast_cache_enabled();
  at::autocast::set_autocast_cache_enabled(enabled);
  return before;
}

} // namespace tch_checkpoint
