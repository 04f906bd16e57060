// Devices, streams and generators, through the interfaces that every backend implements.
#pragma once
#include "tensor.h"
#include <ATen/core/Generator.h>
#include <c10/core/Event.h>

namespace tch_checkpoint {

struct Stream;

// CUDA's events switch back to the thread's device in a way that opens a context on it, so every
// use is under a guard for the event's own.
struct Event {
  ~Event();
  c10::Device device;
  std::optional<c10::Event> inner;
};

c10::Device to_torch(Device device);
Device from_torch(c10::Device device);
c10::Stream to_torch(Stream stream);
Stream from_torch(c10::Stream stream);

Stream current_stream(Device device);
Stream exchange_stream(Stream stream);
Stream spare_stream(Device device);
void record_stream(const Storage &storage, Stream stream);

std::unique_ptr<Event> record_event(Stream stream, bool is_timed);
double milliseconds_between(const Event &start, const Event &end);
void wait_for_event(Stream waiter, const Event &event);
void synchronize_event(const Event &event);
bool is_reached(const Event &event);

Storage allocate_pinned(Device device, size_t bytes);
void queue_copy(const RawTensor &target, const RawTensor &source);

// Gives a locked generator the state of `source`, which must not be used afterwards.
void take_state(at::Generator &generator, const at::Generator &source);
rust::Vec<uint8_t> random_state(Device device);
void set_random_state(Device device, rust::Slice<const uint8_t> state);

bool is_freshly_seeded(Device device);
bool benchmarks_convolutions();

bool load_library_beside_libtorch(rust::Str name);

} // namespace tch_checkpoint
