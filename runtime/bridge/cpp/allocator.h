// What the allocators hand out.
#pragma once
#include "rust/cxx.h"

namespace tch_checkpoint {

struct Device;
struct DeviceMemory;
struct Usage;

void count_cpu_allocations();
Usage device_usage(Device device);
DeviceMemory device_memory(Device device);
rust::String allocator_settings();
void set_allocator_settings(rust::Str settings);
void reset_device_peak(Device device);
void empty_device_cache(Device device);
bool can_unpin();
void empty_pinned_cache(Device device);

} // namespace tch_checkpoint
