// Devices, streams and generators, through the interfaces that every backend implements.
#pragma once
#include "tensor.h"

namespace tch_checkpoint {

struct Stream;

c10::Device to_torch(Device device);
Device from_torch(c10::Device device);
c10::Stream to_torch(Stream stream);
Stream from_torch(c10::Stream stream);

Stream current_stream(Device device);
Stream exchange_stream(Stream stream);
void wait_for_stream(Stream waiter, Stream other);
void synchronize_stream(Stream stream);
void record_stream(const Storage &storage, Stream stream);

rust::Vec<uint8_t> random_state(Device device);
void set_random_state(Device device, rust::Slice<const uint8_t> state);

bool load_library_beside_libtorch(rust::Str name);

} // namespace tch_checkpoint
