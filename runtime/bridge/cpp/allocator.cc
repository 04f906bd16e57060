#include "allocator.h"
#include "device.h"
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#if TORCH_VERSION_MINOR >= 9
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#endif
#if TORCH_VERSION_MINOR >= 10
#include <c10/core/AllocatorConfig.h>
#endif

namespace tch_checkpoint {

namespace {

struct CountingAllocator final : c10::Allocator {
  static inline c10::Allocator *inner = nullptr;

  static c10::DataPtr from_libtorch(size_t bytes) {
    for (size_t attempts = 1;; ++attempts) {
      try {
        return inner->allocate(bytes);
      } catch (const c10::Error &error) {
        // This throws, unless another attempt may work.
        after_failed_cpu_allocation(error.what_without_backtrace(), attempts);
      }
    }
  }

  static c10::DataPtr take(size_t bytes) {
    if (!is_counting()) {
      return from_libtorch(bytes);
    }
    auto *address = reinterpret_cast<void *>(take_block(bytes));
    if (address == nullptr) {
      // For an allocator with a raw deleter, a block's context is its address.
      address = from_libtorch(bytes).release_context();
      note_allocation(reinterpret_cast<size_t>(address), bytes);
    }
    return {address, address, release, c10::kCPU};
  }

  static void release(void *address) {
    if (!give_block(reinterpret_cast<size_t>(address))) {
      inner->raw_deallocate(address);
    }
  }

#if TORCH_VERSION_MINOR >= 3
  void copy_data(void *target, const void *source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  c10::DataPtr allocate(size_t bytes) override { return take(bytes); }
#else
  c10::DataPtr allocate(size_t bytes) const override { return take(bytes); }
#endif

  c10::DeleterFnPtr raw_deleter() const override { return release; }
};

} // namespace

void count_cpu_allocations() {
  CountingAllocator::inner = c10::GetCPUAllocator();
  static auto *counting = new CountingAllocator;
  c10::SetCPUAllocator(counting, std::numeric_limits<uint8_t>::max());
}

#if TORCH_VERSION_MINOR >= 9
Usage device_usage(Device device) {
  at::globalContext().lazyInitDevice(to_torch(device).type());
  const auto stats = c10::getDeviceAllocator(to_torch(device).type())->getDeviceStats(device.index);
  // A freed block stays active while another stream uses it. Not every backend counts that.
  const auto &allocated = stats.allocated_bytes[0], &active = stats.active_bytes[0];
  return {static_cast<size_t>(std::max(allocated.current, active.current)),
          static_cast<size_t>(std::max(allocated.peak, active.peak)),
          static_cast<size_t>(stats.reserved_bytes[0].current),
          static_cast<size_t>(allocated.freed), static_cast<size_t>(stats.num_alloc_retries)};
}

void reset_device_peak(Device device) {
  at::globalContext().lazyInitDevice(to_torch(device).type());
  c10::getDeviceAllocator(to_torch(device).type())->resetPeakStats(device.index);
}

void empty_device_cache(Device device) {
  c10::getDeviceAllocator(to_torch(device).type())->emptyCache();
}

bool can_unpin() { return true; }

void empty_pinned_cache(Device device) {
  const c10::DeviceGuard guard(to_torch(device));
  if (auto *allocator = at::getHostAllocator(to_torch(device).type())) {
    allocator->empty_cache();
  }
}
#else
Usage device_usage(Device) {
  throw std::runtime_error("device memory needs libtorch 2.9 or later");
}
void reset_device_peak(Device device) { device_usage(device); }
void empty_device_cache(Device device) { device_usage(device); }
bool can_unpin() { return false; }
void empty_pinned_cache(Device device) { device_usage(device); }
#endif

#if TORCH_VERSION_MINOR >= 10
DeviceMemory device_memory(Device device) {
  at::globalContext().lazyInitDevice(to_torch(device).type());
  auto *allocator = c10::getDeviceAllocator(to_torch(device).type());
  const auto [free, total] = allocator->getMemoryInfo(device.index);
  return {free, total};
}

rust::String allocator_settings() {
  return c10::CachingAllocator::AcceleratorAllocatorConfig::last_allocator_settings().c_str();
}

void set_allocator_settings(rust::Str settings) {
  c10::CachingAllocator::setAllocatorSettings(std::string(settings.data(), settings.size()));
}
#else
DeviceMemory device_memory(Device) {
  throw std::runtime_error("a device's free memory needs libtorch 2.10 or later");
}
rust::String allocator_settings() {
  throw std::runtime_error("the allocator's settings need libtorch 2.10 or later");
}
void set_allocator_settings(rust::Str) { allocator_settings(); }
#endif

} // namespace tch_checkpoint
