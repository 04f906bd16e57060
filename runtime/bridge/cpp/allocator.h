// What the allocators hand out.
#pragma once
#include "rust/cxx.h"
#include <cstddef>

namespace tch_checkpoint {

struct Device;
struct Usage;

void count_cpu_allocations();
Usage device_usage(Device device);
size_t device_free_bytes(Device device);
void reset_device_peak(Device device);
rust::String allocator_settings();
void set_allocator_settings(rust::Str settings);

} // namespace tch_checkpoint
