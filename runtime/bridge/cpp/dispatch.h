// Puts Rust's kernels on the dispatcher's Python key, which lies below autograd and autocast.
#pragma once
#include <cstdint>

namespace tch_checkpoint {

void register_new_operators();
void set_observing(bool observing);
uint64_t hide_operators();
void restore_hidden(uint64_t excluded);

} // namespace tch_checkpoint
