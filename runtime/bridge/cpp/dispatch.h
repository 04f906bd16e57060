// Puts Rust's kernels on the dispatcher: on the Python key, which lies below autograd and autocast,
// and for operators that write, on a key that is always on.
#pragma once
#include "rust/cxx.h"

namespace tch_checkpoint {

struct Schema;

rust::Vec<Schema> schemas();
void register_new_operators();
void set_observing(bool observing);
uint64_t hide_operators();
void restore_hidden(uint64_t excluded);

} // namespace tch_checkpoint
