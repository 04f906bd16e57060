// An autograd node whose backward is Rust code, for reentrant checkpointing.
#pragma once
#include "tensor.h"
#include <ATen/ThreadLocalState.h>
#include <torch/csrc/autograd/function.h>

namespace tch_checkpoint {

struct BoxedRerun;
// A `shared_ptr` in some versions of libtorch, and an `intrusive_ptr` in others.
using NodePointer = decltype(torch::autograd::Edge::function);

struct TensorList {
  void push(const RawTensor &tensor) { tensors.push_back(tensor); }
  size_t size() const { return tensors.size(); }
  const RawTensor &at(size_t index) const { return tensors[index]; }
  std::vector<at::Tensor> tensors;
};
std::unique_ptr<TensorList> new_tensor_list();

struct ThreadState {
  at::ThreadLocalState state;
};
struct ThreadStateGuard {
  ~ThreadStateGuard();
  at::ThreadLocalStateGuard guard;
};
std::unique_ptr<ThreadState> capture_thread_state();
std::unique_ptr<ThreadStateGuard> enter_thread_state(const ThreadState &state);

void attach_rerun(rust::Box<BoxedRerun> rerun, const TensorList &inputs, const TensorList &outputs);
void backward_from(const TensorList &outputs, const TensorList &gradients);
void refuse_rerun_nodes(const std::vector<torch::autograd::Edge> &roots);

} // namespace tch_checkpoint
