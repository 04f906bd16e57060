// An autograd engine that hands saved tensors, and the start and end of backward, to Rust.
#pragma once
#include "tensor.h"

namespace tch_checkpoint {

bool install_engine();
bool is_grad_enabled();
rust::String current_node_name();
bool is_result_of_newest_node(const RawTensor &tensor);
int64_t current_backward_id();

} // namespace tch_checkpoint
