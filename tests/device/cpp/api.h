// What the tests call. It names no libtorch header, so that cxx's glue compiles quickly.
#pragma once
#include "rust/cxx.h"
#include <memory>

namespace at {
class Tensor;
}

namespace tch_checkpoint {
using RawTensor = at::Tensor;
}

namespace simulated {

enum class Wait : uint8_t;
struct Log;

struct Made {
  std::shared_ptr<const at::Tensor> tensor;
  const at::Tensor &get() const { return *tensor; }
};

void reset();
void ignore(Wait wait);
void round_differently(rust::Str name, double error);
void fail_allocation(size_t number);
void set_capacity(size_t bytes);
Log take_log();
std::unique_ptr<Made> send(const at::Tensor &tensor, int8_t device);

std::unique_ptr<Made> rrelu_in_training(const at::Tensor &tensor, bool in_place);
void register_secret_writer();
std::unique_ptr<Made> call_secret_writer(const at::Tensor &tensor);
void install_foreign_engine();

} // namespace simulated
