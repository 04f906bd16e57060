// The device's operators. All but memory, views and copies fall back to the CPU's.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>
#include <thread>

namespace simulated {

using at::Tensor;
template <typename T> using Maybe = std::optional<T>;

constexpr c10::DispatchKeySet device_keys(c10::DispatchKey::PrivateUse1);

// The copies inside a kernel are the simulation's own, and make no host wait.
thread_local bool is_in_kernel = false;

[[nodiscard]] auto enter_kernel(const std::string &name, DeviceIndex device) {
  const auto thread = std::hash<std::thread::id>()(std::this_thread::get_id());
  Locked()->log.kernels.push_back({name, device, current_stream(device).id(), thread});
  const bool before = std::exchange(is_in_kernel, true);
  return c10::make_scope_exit([before] { is_in_kernel = before; });
}

// The same elements, as the CPU sees them. It does not keep a device's block alive.
Tensor on_host(const Tensor &tensor) {
  if (tensor.is_cpu()) {
    return tensor;
  }
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.dtype());
}

Tensor copy_from(const Tensor &source, const Tensor &target, bool non_blocking) {
  if (source.numel() == 0) {
    return target;
  }
  const Locked machine;
  const auto stream = current_stream((source.is_cpu() ? target : source).get_device());
  const bool has_host_side = source.is_cpu() || target.is_cpu();
  const auto peer = has_host_side ? stream : current_stream(target.get_device());
  // As on CUDA, a copy between devices is ordered with both of their streams.
  merge(machine->now(stream), machine->now(peer));
  const auto number = machine->begin(stream);
  merge(machine->now(peer), machine->now(stream));

  bool is_in_order = true;
  bool is_pinned = false;
  std::vector<std::shared_ptr<Block>> blocks;
  for (const auto *tensor : {&source, &target}) {
    const auto &pointer = tensor->storage().data_ptr();
    if (tensor->is_cpu()) {
      is_pinned = pointer.get_deleter() == PinnedAllocator::release;
    } else {
      blocks.push_back(block_of(pointer));
      is_in_order &= machine->use(*blocks.back(), stream, tensor == &target);
    }
  }
  // As on CUDA, pinned memory is not reused while a copy is queued.
  const auto host = has_host_side ? (source.is_cpu() ? source : target).storage() : c10::Storage();
  const auto copy = [from = on_host(source), to = on_host(target), blocks, host, is_in_order] {
    const c10::impl::ForceDispatchKeyGuard unseen(
        {}, c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    is_in_order ? to.copy_(from) : to.fill_(to.is_floating_point() ? NAN : 1);
  };
  machine->queues[slot(stream)].copies.emplace_back(number, copy);
  if (non_blocking && is_pinned) {
    return target;
  }
  machine->complete(machine->now(stream));
  if (has_host_side && !is_in_kernel) {
    Guard().synchronizeStream(stream);
  }
  return target;
}

Tensor empty(c10::IntArrayRef sizes, Maybe<at::ScalarType> dtype, Maybe<at::Layout>,
             Maybe<at::Device> device, Maybe<bool>, Maybe<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, &device_allocator, device_keys,
                                   c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, Maybe<at::ScalarType> dtype,
                     Maybe<at::Layout>, Maybe<at::Device> device, Maybe<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, &device_allocator, device_keys,
                                           c10::dtype_or_default(dtype));
}

const Tensor &resize(const Tensor &tensor, c10::IntArrayRef sizes, Maybe<at::MemoryFormat>) {
  if (tensor.sizes() != sizes) {
    TORCH_CHECK(tensor.numel() == 0, "the simulated device resizes only empty tensors");
    auto *impl = tensor.unsafeGetTensorImpl();
    impl->set_storage_keep_dtype(at::empty(sizes, tensor.options()).storage());
    impl->set_sizes_contiguous(sizes);
  }
  return tensor;
}

Tensor copy_from_and_resize(const Tensor &source, const Tensor &target) {
  return copy_from(source, target.resize_(source.sizes()), false);
}

// A CPU generator for one kernel's draws.
at::Generator draw_from(at::Generator generator) {
  const std::lock_guard lock(generator.mutex());
  auto &[seed, offset] = generator.get<Generator>()->state;
  return at::detail::createCPUGenerator(seed * 1'000'003 + offset++);
}

// Like CUDA's fused kernel, it takes no generator.
std::tuple<Tensor, Tensor> fused_dropout(const Tensor &input, double rate, Maybe<bool>) {
  const auto kernel = enter_kernel("aten::native_dropout", input.get_device());
  const auto values = input.cpu();
  const auto mask = at::empty_like(values, at::kBool);
  mask.bernoulli_(1 - rate, draw_from(default_generator(input.get_device())));
  return {values.mul(mask).mul_(1 / (1 - rate)).to(input.device()), mask.to(input.device())};
}

void round_differently(rust::Str name, double error) {
  Locked()->uneven = {std::string(name.data(), name.size()), error};
}

// If this is the uneven operator, gives each element of its result an error that no other call
// gets.
void add_rounding(const std::string &name, const Tensor &result) {
  const Locked machine;
  auto &uneven = machine->uneven;
  if (name != uneven.name) {
    return;
  }
  const c10::impl::ForceDispatchKeyGuard unseen(c10::default_included_set,
                                                c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  const auto values = on_host(result);
  const auto factors = at::empty(values.sizes(), at::kDouble);
  factors.uniform_(1 - uneven.error, 1 + uneven.error,
                   at::detail::createCPUGenerator(++uneven.calls));
  values.copy_(factors.mul_(values));
}

// The CPU has no kernel of its own for this operator, so it can be given one that races.
Tensor alias_copy_on_cpu(const Tensor &tensor) {
  const auto copy = tensor.clone();
  add_rounding("aten::alias_copy", copy);
  return copy;
}

void fall_back(const c10::OperatorHandle &op, c10::Stack *stack) {
  const auto &schema = op.schema();
  const auto arguments = std::span(*stack).last(schema.arguments().size());
  DeviceIndex device = current_device;
  for (const auto &argument : arguments) {
    if (argument.isTensor() && argument.toTensor().is_privateuseone()) {
      device = argument.toTensor().get_device();
    }
  }
  if (const auto index = schema.argumentIndexWithName("generator")) {
    auto &given = arguments[*index];
    given = draw_from(given.isGenerator() ? given.toGenerator() : default_generator(device));
  }
  const auto kernel = enter_kernel(schema.name(), device);
  at::native::cpu_fallback(op, stack);
  if (!schema.returns().empty() && stack->back().isTensor()) {
    add_rounding(schema.name(), stack->back().toTensor());
  }
  if (!schema.returns().empty() && stack->back().isScalar()) {
    Guard().synchronizeStream(current_stream(device));
  }
}

void register_kernels() {
  const auto library = [](const char *name, c10::DispatchKey key = c10::DispatchKey::PrivateUse1) {
    return new torch::Library(torch::Library::IMPL, name, key, __FILE__, __LINE__);
  };
  library("aten", c10::DispatchKey::CPU)->impl("alias_copy", alias_copy_on_cpu);
  library("_")->fallback(torch::CppFunction::makeFromBoxedFunction<fall_back>());
  library("aten")
      ->impl("empty.memory_format", empty)
      .impl("empty_strided", empty_strided)
      .impl("resize_", resize)
      .impl("as_strided", at::native::as_strided_tensorimpl)
      .impl("view", at::native::view)
      .impl("_reshape_alias", at::native::_reshape_alias)
      .impl("_copy_from", copy_from)
      .impl("_copy_from_and_resize", copy_from_and_resize)
      .impl("native_dropout", fused_dropout);
}

std::unique_ptr<Made> made(Tensor tensor) {
  return std::make_unique<Made>(std::make_shared<Tensor>(std::move(tensor)));
}

std::unique_ptr<Made> send(const Tensor &tensor, int8_t device) {
  return made(tensor.to(c10::Device(device_type, device)));
}

} // namespace simulated
