// What libtorch's ProcessGroupGloo.hpp needs to know of Gloo, whose headers libtorch does not ship.
// It holds these types only by pointer, and nothing here makes or calls one.
#pragma once
#include <chrono>
#include <string>
#include <vector>

namespace gloo {

struct Context {
  void setTimeout(std::chrono::milliseconds timeout);
};

namespace transport {
class Device;
struct UnboundBuffer {
  virtual ~UnboundBuffer();
};
} // namespace transport

namespace rendezvous {
struct Store {
  virtual ~Store();
  virtual void set(const std::string &key, const std::vector<char> &value) = 0;
  virtual std::vector<char> get(const std::string &key) = 0;
  virtual void wait(const std::vector<std::string> &keys) = 0;
  virtual void wait(const std::vector<std::string> &keys, const std::chrono::milliseconds &) = 0;
};
} // namespace rendezvous

} // namespace gloo
