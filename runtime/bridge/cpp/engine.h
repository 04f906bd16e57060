// An autograd engine that hands saved tensors, and the start and end of backward, to Rust.
#pragma once
#include "tensor.h"
#include <c10/core/AutogradState.h>

namespace tch_checkpoint {

bool install_engine();
bool is_grad_enabled();
rust::String current_node_name();
bool is_result_of_newest_node(const RawTensor &tensor);
int64_t current_backward_id();

// While it lives, backward runs every device's nodes on the thread that called it.
struct ThreadsOff {
  ThreadsOff() { state().set_multithreading_enabled(false); }
  ~ThreadsOff() { state().set_multithreading_enabled(before); }
  static c10::AutogradState &state() { return c10::AutogradState::get_tls_state(); }
  bool before = state().get_multithreading_enabled();
};

} // namespace tch_checkpoint
