// What the allocators hand out.
#pragma once
#include <cstdint>

namespace tch_checkpoint {

struct Device;
struct Usage;

void count_cpu_allocations();
Usage device_usage(Device device);
void reset_device_peak(Device device);

} // namespace tch_checkpoint
