// The simulated hardware: memory, streams and the order between them.
//
// Kernels run at once, and asynchronous copies only when something waits for them. Vector clocks
// track what each stream has waited for, and bytes that are used out of order are overwritten.
#include <c10/core/Stream.h>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <set>

namespace simulated {

constexpr auto device_type = c10::DeviceType::PrivateUse1;
constexpr int device_count = 2;
// A device's streams are the default one, one for the tests, and the one in its pool.
constexpr int streams_per_device = 3;
constexpr int pooled_stream = 2;
constexpr int stream_count = device_count * streams_per_device;
// NaN in every floating-point format.
constexpr int garbage = 0xff;

// For each stream, how many of its operations are known to be done.
using Clock = std::array<uint64_t, stream_count>;

struct Block {
  std::vector<uint8_t> bytes;
  c10::Stream owner;
  Clock written{};
  Clock read{};
  // Streams that the allocator must wait for before it reuses the block.
  std::set<int> recorded{};

  void spoil() { std::fill(bytes.begin(), bytes.end(), garbage); }
};

struct Queue {
  Clock clock{};
  std::deque<std::pair<uint64_t, std::function<void()>>> copies;
};

int slot(c10::Stream stream) {
  return stream.device_index() * streams_per_device + static_cast<int>(stream.id());
}

void merge(Clock &clock, const Clock &other) {
  std::ranges::transform(clock, other, clock.begin(), std::ranges::max);
}

bool covers(const Clock &clock, const Clock &other) {
  return std::ranges::equal(clock, other, std::greater_equal());
}

struct Machine {
  std::recursive_mutex mutex;
  std::array<Queue, stream_count> queues;
  Clock host{};
  std::optional<Wait> ignored;
  // The operator that rounds differently on each call, its largest relative error, and its calls.
  struct {
    std::string name;
    double error = 0;
    uint64_t calls = 0;
  } uneven;
  size_t failing_allocation = 0;
  Log log{};

  // Starts an operation on a stream, and returns its number there.
  uint64_t begin(c10::Stream stream) { return ++now(stream)[slot(stream)]; }

  Clock &now(c10::Stream stream) {
    auto &clock = queues[slot(stream)].clock;
    merge(clock, host);
    return clock;
  }

  // Runs the copies that `point` comes after.
  void complete(const Clock &point) {
    for (int index = 0; index < stream_count; ++index) {
      auto &copies = queues[index].copies;
      while (!copies.empty() && copies.front().first <= point[index]) {
        const auto copy = std::move(copies.front().second);
        copies.pop_front();
        copy();
      }
    }
  }

  void wait(c10::Stream stream, Clock point) {
    if (ignored != (stream.id() == pooled_stream ? Wait::BySideStream : Wait::ByComputingStream)) {
      complete(point);
      merge(now(stream), point);
    }
  }

  void wait_on_host(Clock point) {
    complete(point);
    merge(host, point);
  }

  // Notes that the stream's latest operation uses the block, and says whether that is in order.
  bool use(Block &block, c10::Stream stream, bool writes) {
    const auto &clock = now(stream);
    const bool is_in_order = covers(clock, block.written) && (!writes || covers(clock, block.read));
    (writes ? block.written : block.read)[slot(stream)] = clock[slot(stream)];
    log.races += !is_in_order;
    return is_in_order;
  }

  // As in CUDA's caching allocator, the block's next owner comes next on its own stream.
  void release(Block &block) {
    auto safe = now(block.owner);
    for (const int index : block.recorded) {
      safe[index] = queues[index].clock[index];
    }
    if (!covers(safe, block.written) || !covers(safe, block.read)) {
      ++log.races;
      block.spoil();
    }
  }
};

// The machine, locked until the end of the statement or of the variable's scope.
class Locked {
public:
  Machine *operator->() const { return &machine(); }

private:
  // Never freed: autograd's device threads outlive static objects.
  static Machine &machine() {
    static auto &machine = *new Machine;
    return machine;
  }

  std::lock_guard<std::recursive_mutex> lock_{machine().mutex};
};

void ignore(Wait wait) { Locked()->ignored = wait; }
Log take_log() { return std::exchange(Locked()->log, {}); }

} // namespace simulated
