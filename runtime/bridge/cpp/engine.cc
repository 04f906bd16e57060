#include "engine.h"
#include "rerun.h"
#include <torch/csrc/autograd/engine.h>

namespace tch_checkpoint {

namespace autograd = torch::autograd;

namespace {

struct SavedTensorHooks final : autograd::SavedVariableHooks {
  void call_pack_hook(const at::Tensor &tensor) override { saved.emplace(pack(tensor)); }

  at::Tensor call_unpack_hook() override {
    return std::move(*std::unique_ptr<at::Tensor>(unpack(**saved)));
  }

  std::optional<rust::Box<BoxedSaved>> saved;
};

thread_local int64_t finished_backward_id = -1;

struct ObservedEngine final : autograd::Engine {
  std::unique_ptr<autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    return is_packing() ? std::make_unique<SavedTensorHooks>() : nullptr;
  }

  autograd::variable_list execute(const autograd::edge_list &roots,
                                  const autograd::variable_list &gradients, bool keep_graph,
                                  bool create_graph, bool accumulate,
                                  const autograd::edge_list &outputs) override {
    // libtorch starts device threads once in a process, which may have been for its own engine.
    std::call_once(threads_started, [this] {
      initialize_device_threads_pool();
      if (!thread_pool_shared_) {
        start_device_threads();
      }
    });
    const auto pass = list_pass();
    for (const auto &root : roots) {
      add_root(*pass, root.is_valid() ? std::make_unique<autograd::Edge>(root) : nullptr);
    }
    const bool is_selective = !accumulate || !outputs.empty() || create_graph;
    if (is_selective) {
      refuse_rerun_nodes(roots);
    }
    auto backward = begin_backward(*pass, create_graph);
    std::optional<ThreadsOff> on_this_thread;
    if (stays_on_thread(*backward)) {
      on_this_thread.emplace();
    }
    autograd::variable_list results;
    finished_backward_id = -1;
    try {
      results = Engine::execute(roots, gradients, keep_graph, create_graph, accumulate, outputs);
    } catch (const c10::OutOfMemoryError &error) {
      auto message = explain_failed_backward(error.what_without_backtrace());
      end_backward(std::move(backward), finished_backward_id, false);
      throw std::runtime_error(message.c_str());
    } catch (...) {
      end_backward(std::move(backward), finished_backward_id, false);
      throw;
    }
    end_backward(std::move(backward), finished_backward_id, true);
    return results;
  }

  c10::intrusive_ptr<at::ivalue::Future>
  execute_with_graph_task(const std::shared_ptr<autograd::GraphTask> &task, NodePointer root,
                          autograd::InputBuffer &&inputs) override {
    auto future = Engine::execute_with_graph_task(task, std::move(root), std::move(inputs));
    finished_backward_id = task->id_;
    return future;
  }

  std::once_flag threads_started;
};

autograd::Engine &observed_engine() {
  // Never freed: its device threads outlive static objects.
  static auto &engine = *new ObservedEngine;
  return engine;
}

} // namespace

bool install_engine() {
  if (&autograd::Engine::get_default_engine() != &autograd::Engine::get_base_engine()) {
    return false;
  }
  autograd::set_default_engine_stub(observed_engine);
  return true;
}

bool is_grad_enabled() { return c10::GradMode::is_enabled(); }

rust::String current_node_name() {
  const auto node = autograd::get_current_node();
  return node ? node->name().c_str() : "backward";
}

// An operator's node is the newest one while autograd saves its inputs and then its results.
bool is_result_of_newest_node(const RawTensor &tensor) {
  const auto *node = autograd::impl::grad_fn_unsafe(tensor);
  return node != nullptr && node->sequence_nr() + 1 == at::sequence_number::peek();
}

int64_t current_backward_id() { return autograd::get_current_graph_task_id(); }

} // namespace tch_checkpoint
