#include "rerun.h"
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/graph_task.h>
#include <unordered_set>

namespace tch_checkpoint {

namespace autograd = torch::autograd;

namespace {

std::atomic<size_t> live_rerun_nodes{0};

struct RerunNode final : autograd::Node {
  explicit RerunNode(rust::Box<BoxedRerun> rerun)
      : refuses(!rerun_refusal(*rerun).empty()), rerun(std::move(rerun)) {
    live_rerun_nodes += refuses;
  }
  ~RerunNode() override { live_rerun_nodes -= refuses; }

  autograd::variable_list apply(autograd::variable_list &&gradients) override {
    TensorList results;
    run_rerun(*rerun, TensorList{std::move(gradients)}, results);
    return std::move(results.tensors);
  }

  void release_variables() override { release_rerun(*rerun); }

  const bool refuses;
  rust::Box<BoxedRerun> rerun;
};

template <typename Node, typename Pointer, typename... Parts> Pointer new_node(Parts... parts) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    return std::make_shared<Node>(std::move(parts)...);
  } else {
    return c10::make_intrusive<Node>(std::move(parts)...);
  }
}

} // namespace

std::unique_ptr<TensorList> new_tensor_list() { return std::make_unique<TensorList>(); }
std::unique_ptr<ThreadState> capture_thread_state() { return std::make_unique<ThreadState>(); }

std::unique_ptr<ThreadStateGuard> enter_thread_state(const ThreadState &state) {
  return std::unique_ptr<ThreadStateGuard>(
      new ThreadStateGuard{at::ThreadLocalStateGuard(state.state)});
}

// Casts cached under this state would be stale after the next optimiser step.
ThreadStateGuard::~ThreadStateGuard() { at::autocast::clear_cache(); }

void attach_rerun(rust::Box<BoxedRerun> rerun, const TensorList &inputs,
                  const TensorList &outputs) {
  const auto node = new_node<RerunNode, NodePointer>(std::move(rerun));
  node->set_next_edges(autograd::collect_next_edges(inputs.tensors));
  for (auto output : outputs.tensors) {
    autograd::set_history(output, node);
  }
}

void backward_from(const TensorList &outputs, const TensorList &gradients) {
  autograd::backward(outputs.tensors, gradients.tensors,
                     autograd::get_current_graph_task_keep_graph());
}

void refuse_rerun_nodes(const std::vector<autograd::Edge> &roots) {
  if (live_rerun_nodes == 0) {
    return;
  }
  std::unordered_set<autograd::Node *> seen;
  std::vector<const autograd::edge_list *> pending{&roots};
  while (!pending.empty()) {
    const auto *edges = pending.back();
    pending.pop_back();
    for (const auto &edge : *edges) {
      auto *node = edge.function.get();
      if (const auto *found = dynamic_cast<RerunNode *>(node); found && found->refuses) {
        throw std::runtime_error(rerun_refusal(*found->rerun).c_str());
      }
      if (node != nullptr && seen.insert(node).second) {
        pending.push_back(&node->next_edges());
      }
    }
  }
}

} // namespace tch_checkpoint
