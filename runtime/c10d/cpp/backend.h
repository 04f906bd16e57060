// c10d's backends, and hooks on gradients. It includes none of libtorch, which is slow to compile.
#pragma once
#include "rust/cxx.h"
#include <memory>

namespace at {
class Tensor;
}

namespace tch_checkpoint {

using RawTensor = at::Tensor;

namespace ranks {

struct BoxedHook;
struct Meeting;

struct Backend {
  virtual ~Backend() = default;
  virtual void all_reduce(const RawTensor &tensor) = 0;
  virtual void all_gather(const RawTensor &whole, const RawTensor &shard) = 0;
};

void serve_store(const Meeting &meeting, int32_t listener);
std::unique_ptr<Backend> gloo_on_address(const Meeting &meeting, rust::Str address);
std::unique_ptr<Backend> gloo_on_interface(const Meeting &meeting, rust::Str interface);
std::unique_ptr<Backend> nccl(const Meeting &meeting);

void add_hook(const RawTensor &tensor, rust::Box<BoxedHook> hook);
void assign(RawTensor &target, const RawTensor &source);

} // namespace ranks
} // namespace tch_checkpoint
