// What C++ programs do on the CPU, and tch cannot.
#include <ATen/ops/rrelu.h>
#include <torch/csrc/autograd/engine.h>

namespace simulated {

// tch's binding passes `training` in the place of `lower`.
std::unique_ptr<Made> rrelu_in_training(const Tensor &tensor, bool in_place) {
  auto self = tensor;
  return made(in_place ? at::rrelu_(self, 0.1, 0.4, true) : at::rrelu(self, 0.1, 0.4, true));
}

// Returns its operand's old values, and adds one to the operand with no declaration or version
// bump.
Tensor secret_writer(const Tensor &tensor) {
  auto before = tensor.clone();
  std::for_each_n(tensor.data_ptr<float>(), tensor.numel(), [](float &value) { ++value; });
  return before;
}

void register_secret_writer() {
  static torch::Library library(torch::Library::DEF, "custom", std::nullopt, __FILE__, __LINE__);
  library.def("secret_writer(Tensor tensor) -> Tensor");
  library.impl("secret_writer", torch::dispatch(c10::DispatchKey::CPU, secret_writer));
}

std::unique_ptr<Made> call_secret_writer(const Tensor &tensor) {
  c10::Stack stack{tensor};
  c10::Dispatcher::singleton().findSchemaOrThrow("custom::secret_writer", "").callBoxed(stack);
  return made(stack.back().toTensor());
}

void install_foreign_engine() {
  struct ForeignEngine final : torch::autograd::Engine {};
  torch::autograd::set_default_engine_stub([]() -> torch::autograd::Engine & {
    static auto &engine = *new ForeignEngine;
    return engine;
  });
}

} // namespace simulated
