#include "device.h"
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>
#include <thread>
#include <unistd.h>

namespace tch_checkpoint {

c10::Device to_torch(Device device) {
  return {static_cast<c10::DeviceType>(device.kind), device.index};
}
Device from_torch(c10::Device device) {
  return {static_cast<int8_t>(device.type()), device.index()};
}

c10::Stream to_torch(Stream stream) {
  return c10::Stream(c10::Stream::UNSAFE, to_torch(stream.device), stream.id);
}

Stream from_torch(c10::Stream stream) { return {from_torch(stream.device()), stream.id()}; }

static c10::impl::VirtualGuardImpl backend(Device device) {
  return c10::impl::VirtualGuardImpl(to_torch(device).type());
}

Stream current_stream(Device device) {
  return from_torch(backend(device).getStream(to_torch(device)));
}

Stream exchange_stream(Stream stream) {
  return from_torch(backend(stream.device).exchangeStream(to_torch(stream)));
}

Stream spare_stream(Device device) {
  const c10::DeviceGuard guard(to_torch(device));
  return from_torch(backend(device).getStreamFromGlobalPool(to_torch(device)));
}

void record_stream(const Storage &storage, Stream stream) {
  backend(stream.device).recordDataPtrOnStream(storage.pointer->data_ptr(), to_torch(stream));
}

Event::~Event() {
  try {
    const c10::DeviceGuard guard(device);
    inner.reset();
  } catch (const c10::Error &) {
    // The device is broken, and its next operator says so.
  }
}

std::unique_ptr<Event> record_event(Stream stream, bool is_timed) {
  const auto device = to_torch(stream.device);
  const c10::DeviceGuard guard(device);
  const auto flag = is_timed ? c10::EventFlag::BACKEND_DEFAULT : c10::EventFlag::PYTORCH_DEFAULT;
  std::unique_ptr<Event> event(new Event{device, c10::Event(device.type(), flag)});
  event->inner->record(to_torch(stream));
  return event;
}

double milliseconds_between([[maybe_unused]] const Event &start,
                            [[maybe_unused]] const Event &end) {
#if TORCH_VERSION_MINOR >= 4
  const c10::DeviceGuard guard(start.device);
  return start.inner->elapsedTime(*end.inner);
#else
  throw std::runtime_error("this libtorch cannot time events");
#endif
}

void wait_for_event(Stream waiter, const Event &event) {
  const c10::DeviceGuard guard(to_torch(waiter.device));
  event.inner->block(to_torch(waiter));
}

void synchronize_event(const Event &event) {
  const c10::DeviceGuard guard(event.device);
#if TORCH_VERSION_MINOR >= 4
  event.inner->synchronize();
#else
  while (!event.inner->query()) {
    std::this_thread::yield();
  }
#endif
}

bool is_reached(const Event &event) {
  const c10::DeviceGuard guard(event.device);
  return event.inner->query();
}

Storage allocate_pinned(Device device, size_t bytes) {
  const c10::DeviceGuard guard(to_torch(device));
  const auto options = at::TensorOptions(at::kByte).pinned_memory(true);
  return storage_of(at::empty({static_cast<int64_t>(bytes)}, options));
}

void queue_copy(const RawTensor &target, const RawTensor &source) {
  target.copy_(source, /*non_blocking=*/true);
}

// On CUDA, `set_state` counts as seeding, after which cuDNN's recurrent layers draw a new seed for
// their dropout. Swapping the state object does not, but not every backend can do that.
void take_state(at::Generator &generator, const at::Generator &source) {
#if TORCH_VERSION_MINOR >= 4
  static std::array<std::atomic<bool>, c10::COMPILE_TIME_MAX_DEVICE_TYPES> cannot_swap{};
  auto &backend_cannot_swap = cannot_swap.at(static_cast<size_t>(generator.device().type()));
  if (!generator.device().is_cpu() && !backend_cannot_swap) {
    try {
      return generator.graphsafe_set_state(source);
    } catch (const c10::NotImplementedError &) {
      backend_cannot_swap = true;
    }
  }
#endif
  generator.set_state(source.get_state());
}

rust::Vec<uint8_t> random_state(Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(to_torch(device));
  const std::lock_guard lock(generator.mutex());
  const auto state = generator.get_state();
  rust::Vec<uint8_t> bytes;
  bytes.reserve(state.nbytes());
  std::copy_n(static_cast<const uint8_t *>(state.data_ptr()), state.nbytes(),
              std::back_inserter(bytes));
  return bytes;
}

void set_random_state(Device device, rust::Slice<const uint8_t> state) {
  at::Generator generator = at::globalContext().defaultGenerator(to_torch(device));
  const std::lock_guard lock(generator.mutex());
  auto source = generator.clone();
  source.set_state(at::from_blob(const_cast<uint8_t *>(state.data()),
                                 static_cast<int64_t>(state.size()), at::kByte));
  take_state(generator, source);
}

bool is_freshly_seeded(Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(to_torch(device));
  const std::lock_guard lock(generator.mutex());
  auto seeded = generator.clone();
  seeded.set_current_seed(generator.current_seed());
  return seeded.get_state().equal(generator.get_state());
}

bool benchmarks_convolutions() { return at::globalContext().benchmarkCuDNN(); }

bool load_library_beside_libtorch(rust::Str name) {
  Dl_info libtorch;
  if (dladdr(reinterpret_cast<void *>(&at::globalContext), &libtorch) == 0) {
    throw std::runtime_error("libtorch's folder is not known");
  }
  std::string path = libtorch.dli_fname;
  path.replace(path.rfind('/') + 1, std::string::npos, name.data(), name.size());
  if (access(path.c_str(), F_OK) != 0) {
    return false;
  }
  if (dlopen(path.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) {
    throw std::runtime_error(dlerror());
  }
  return true;
}

} // namespace tch_checkpoint
