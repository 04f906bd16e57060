// An autograd engine that hands saved tensors, and the start and end of backward, to Rust.
#pragma once
#include <cstdint>

namespace tch_checkpoint {

bool install_engine();
bool is_grad_enabled();
int64_t current_backward_id();

} // namespace tch_checkpoint
