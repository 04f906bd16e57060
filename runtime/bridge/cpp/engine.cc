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
    const bool is_selective = !accumulate || !outputs.empty() || create_graph;
    if (is_selective) {
      refuse_rerun_nodes(roots);
    }
    auto backward = begin_backward();
    autograd::variable_list results;
    finished_backward_id = -1;
    try {
      results = Engine::execute(roots, gradients, keep_graph, create_graph, accumulate, outputs);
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
int64_t current_backward_id() { return autograd::get_current_graph_task_id(); }

} // namespace tch_checkpoint
