// The interfaces through which libtorch sees the machine: streams, allocators and generators.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace simulated {

using c10::DeviceIndex;

thread_local DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, device_count> current_streams{};

c10::Stream stream_of(DeviceIndex device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, {device_type, device}, id);
}

DeviceIndex resolve(DeviceIndex device) { return device < 0 ? current_device : device; }

c10::Stream current_stream(DeviceIndex device) {
  return stream_of(resolve(device), current_streams.at(resolve(device)));
}

const std::shared_ptr<Block> &block_of(const c10::DataPtr &pointer) {
  return *static_cast<std::shared_ptr<Block> *>(pointer.get_context());
}

struct DeviceAllocator final : c10::DeviceAllocator {
  static inline std::array<c10::CachingAllocator::Stat, device_count> usage;
  static constexpr size_t plenty = size_t{1} << 40;
  static inline size_t capacity = plenty;

  static void release(void *context) {
    const std::unique_ptr<std::shared_ptr<Block>> owner(
        static_cast<std::shared_ptr<Block> *>(context));
    auto &block = **owner;
    const Locked machine;
    usage[block.owner.device_index()].decrease(block.bytes.size());
    machine->release(block);
  }

  c10::DataPtr allocate(size_t bytes) override {
    const Locked machine;
    const bool is_chosen = bytes > 0 && ++machine->log.allocations == machine->failing_allocation;
    const bool fails = is_chosen || usage[current_device].current + bytes > capacity;
    TORCH_CHECK_WITH(OutOfMemoryError, !fails, "simulated out of memory. Tried to allocate ", bytes,
                     " bytes.");
    const auto stream = current_stream(current_device);
    auto block = std::make_shared<Block>(std::vector<uint8_t>(bytes, garbage), stream);
    // Its last owner's kernels may still be queued.
    machine->begin(stream);
    machine->use(*block, stream, true);
    usage[current_device].increase(bytes);
    return {block->bytes.data(), new std::shared_ptr<Block>(block), release, stream.device()};
  }

  void recordStream(const c10::DataPtr &pointer, c10::Stream stream) override {
    const Locked machine;
    block_of(pointer)->recorded.insert(slot(stream));
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex device) override {
    const Locked machine;
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = usage.at(device);
    stats.reserved_bytes[0] = usage.at(device);
    return stats;
  }

  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex device) override {
    const Locked machine;
    return {capacity - usage.at(device).current, capacity};
  }

  void resetPeakStats(DeviceIndex device) override {
    const Locked machine;
    usage.at(device).reset_peak();
  }

  void copy_data(void *target, const void *source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void resetAccumulatedStats(DeviceIndex) override {}
};

auto &device_allocator = *new DeviceAllocator;

struct PinnedAllocator final : c10::Allocator {
  static void release(void *address) { std::free(address); }

  c10::DataPtr allocate(size_t bytes) override {
    void *address = std::memset(std::malloc(bytes), garbage, bytes);
    return {address, address, release, c10::kCPU};
  }

  void copy_data(void *target, const void *source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
};

// An event is the clock of its stream.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return device_type; }
  DeviceIndex deviceCount() const noexcept override { return device_count; }
  c10::Device getDevice() const override { return {device_type, current_device}; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_device = resolve(device.index());
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    return {device_type, std::exchange(current_device, resolve(device.index()))};
  }

  c10::Stream getStream(c10::Device device) const override {
    return current_stream(device.index());
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return stream_of(resolve(device.index()), 0);
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return stream_of(resolve(device.index()), pooled_stream);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    const auto device = stream.device_index();
    return stream_of(device, std::exchange(current_streams.at(device), stream.id()));
  }

  void synchronizeStream(const c10::Stream &stream) const override {
    const Locked machine;
    ++machine->log.host_waits;
    machine->wait_on_host(machine->now(stream));
  }

  void record(void **event, const c10::Stream &stream, DeviceIndex device,
              c10::EventFlag) const override {
    destroyEvent(std::exchange(*event, new Clock(Locked()->now(stream))), device);
  }

  void block(void *event, const c10::Stream &stream) const override {
    Locked()->wait(stream, *static_cast<Clock *>(event));
  }

  void synchronizeEvent(void *event) const override {
    const Locked machine;
    ++machine->log.host_waits;
    if (machine->ignored != Wait::ByHost) {
      machine->wait_on_host(*static_cast<Clock *>(event));
    }
  }

  // Work is done only once the host has waited for it, which is the slowest that a device can be.
  bool queryEvent(void *event) const override {
    return event == nullptr || covers(Locked()->host, *static_cast<Clock *>(event));
  }

  void destroyEvent(void *event, DeviceIndex) const noexcept override {
    delete static_cast<Clock *>(event);
  }

  void recordDataPtrOnStream(const c10::DataPtr &pointer,
                             const c10::Stream &stream) const override {
    device_allocator.recordStream(pointer, stream);
  }
};

at::Generator &default_generator(DeviceIndex device);

// Like CUDA's, its state is a seed and an offset, which each random kernel advances.
struct Generator final : c10::GeneratorImpl {
  explicit Generator(DeviceIndex device)
      : GeneratorImpl({device_type, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { state = {seed, 0}; }
  uint64_t current_seed() const override { return state[0]; }
  uint64_t seed() override { return state[0]; }
  void set_offset(uint64_t offset) override { state[1] = offset; }
  uint64_t get_offset() const override { return state[1]; }

  void set_state(const c10::TensorImpl &bytes) override {
    TORCH_CHECK(bytes.is_cpu() && bytes.dtype() == at::kByte && bytes.numel() == sizeof(state));
    std::memcpy(state.data(), bytes.data(), sizeof(state));
    Locked()->log.reseeds += this == default_generator(device().index()).unsafeGetGeneratorImpl();
  }

  void graphsafe_set_state(const c10::intrusive_ptr<GeneratorImpl> &other) override {
    state = static_cast<const Generator &>(*other).state;
  }

  c10::intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override { return clone(); }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const auto bytes = at::detail::empty_cpu({sizeof(state)}, at::kByte);
    std::memcpy(bytes.data_ptr(), state.data(), sizeof(state));
    return bytes.getIntrusivePtr();
  }

  GeneratorImpl *clone_impl() const override {
    auto *clone = new Generator(device().index());
    clone->state = state;
    return clone;
  }

  std::array<uint64_t, 2> state{};
};

at::Generator &default_generator(DeviceIndex device) {
  static auto &generators =
      *new std::array{at::make_generator<Generator>(0), at::make_generator<Generator>(1)};
  return generators.at(resolve(device));
}

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return device_count; }
  c10::Allocator *getPinnedMemoryAllocator() const override { return pinned; }

  const at::Generator &getDefaultGenerator(DeviceIndex device) const override {
    return default_generator(device);
  }

  c10::Allocator *pinned = new PinnedAllocator;
};

void fail_allocation(size_t number) { Locked()->failing_allocation = number; }

void set_capacity(size_t bytes) {
  const Locked machine;
  DeviceAllocator::capacity = bytes;
}

void register_kernels();

void reset() {
  static std::once_flag registered;
  std::call_once(registered, [] {
    c10::register_privateuse1_backend("simulated");
    c10::impl::DeviceGuardImplRegistrar(device_type, new Guard);
    c10::SetAllocator(device_type, &device_allocator);
    at::RegisterPrivateUse1HooksInterface(new Hooks);
    register_kernels();
  });
  const Locked machine;
  machine->ignored.reset();
  machine->uneven = {};
  machine->failing_allocation = 0;
  DeviceAllocator::capacity = DeviceAllocator::plenty;
  for (DeviceIndex device = 0; device < device_count; ++device) {
    default_generator(device).set_current_seed(device + 1);
    for (int id = 0; id < streams_per_device; ++id) {
      machine->wait_on_host(machine->now(stream_of(device, id)));
    }
  }
  machine->log = {};
}

} // namespace simulated
