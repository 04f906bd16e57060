#include "gloo.h"

#include "tch-checkpoint-c10d/src/ffi.rs.h"
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace tch_checkpoint::ranks {

namespace {

// Not cxx's conversion, which may be built for the other ABI.
std::string text(rust::Str source) { return {source.data(), source.size()}; }

std::chrono::milliseconds timeout(const Meeting &meeting) {
  return std::chrono::milliseconds(meeting.timeout_milliseconds);
}

c10d::TCPStoreOptions store_options(const Meeting &meeting) {
  c10d::TCPStoreOptions options;
  options.port = meeting.port;
  options.timeout = timeout(meeting);
  options.waitWorkers = false;
  // In libtorch 2.4, only the server without libuv takes a socket that is listening already.
  options.useLibUV = false;
  return options;
}

c10::intrusive_ptr<c10d::Store> open_store(const Meeting &meeting) {
  const auto store =
      c10::make_intrusive<c10d::TCPStore>(text(meeting.host), store_options(meeting));
  return c10::make_intrusive<c10d::PrefixStore>(text(meeting.prefix), store);
}

struct TorchBackend final : Backend {
  explicit TorchBackend(c10::intrusive_ptr<c10d::Backend> backend) : backend(std::move(backend)) {}

  void all_reduce(const RawTensor &tensor) override {
    std::vector<at::Tensor> tensors{tensor};
    backend->allreduce(tensors)->wait();
  }

  void all_gather(const RawTensor &whole, const RawTensor &shard) override {
    at::Tensor output = whole, input = shard;
    backend->_allgather_base(output, input)->wait();
  }

  c10::intrusive_ptr<c10d::Backend> backend;
};

template <typename Group>
std::unique_ptr<Backend> connect(const Meeting &meeting,
                                 c10::intrusive_ptr<typename Group::Options> options) {
  options->timeout = timeout(meeting);
  return std::make_unique<TorchBackend>(
      c10::make_intrusive<Group>(open_store(meeting), meeting.rank, meeting.size, options));
}

using Gloo = c10d::ProcessGroupGloo;

std::unique_ptr<Backend> gloo_on(const Meeting &meeting,
                                 std::shared_ptr<gloo::transport::Device> device) {
  const auto options = Gloo::Options::create();
  options->devices.push_back(std::move(device));
  return connect<Gloo>(meeting, options);
}

} // namespace

void serve_store(const Meeting &meeting, int32_t listener) {
  auto options = store_options(meeting);
  options.isServer = true;
  // With a socket of its own it would listen on every interface.
  options.masterListenFd = listener;
  // Never freed: it serves the process's later groups too.
  c10::make_intrusive<c10d::TCPStore>(text(meeting.host), options).release();
}

std::unique_ptr<Backend> gloo_on_address(const Meeting &meeting, rust::Str address) {
  return gloo_on(meeting, Gloo::createDeviceForHostname(text(address)));
}

std::unique_ptr<Backend> gloo_on_interface(const Meeting &meeting, rust::Str interface) {
  return gloo_on(meeting, Gloo::createDeviceForInterface(text(interface)));
}

#ifdef USE_C10D_NCCL
std::unique_ptr<Backend> nccl(const Meeting &meeting) {
  return connect<c10d::ProcessGroupNCCL>(meeting, c10d::ProcessGroupNCCL::Options::create());
}
#endif

void add_hook(const RawTensor &tensor, rust::Box<BoxedHook> hook) {
  const auto shared = std::make_shared<rust::Box<BoxedHook>>(std::move(hook));
  tensor.register_hook([shared](at::Tensor gradient) {
    if (gradient.defined()) {
      run_hook(**shared, gradient);
    }
    return gradient;
  });
}

void assign(RawTensor &target, const RawTensor &source) { target = source; }

} // namespace tch_checkpoint::ranks
