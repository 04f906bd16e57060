// What the allocators hand out.
#pragma once
#include <cstddef>

namespace tch_checkpoint {

struct Device;
struct Usage;

void count_cpu_allocations();
Usage device_usage(Device device);
size_t device_free_bytes(Device device);
void reset_device_peak(Device device);
void empty_device_cache(Device device);
bool can_unpin();
void empty_pinned_cache(Device device);

} // namespace tch_checkpoint
