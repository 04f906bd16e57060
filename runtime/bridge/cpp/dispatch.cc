#include "dispatch.h"
#include "call.h"

namespace tch_checkpoint {

constexpr auto observed_key = c10::DispatchKey::Python;

namespace {

struct ObservingKernel final : c10::OperatorKernel {
  explicit ObservingKernel(rust::Box<BoxedKernel> kernel) : kernel(std::move(kernel)) {}

  void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
    constexpr c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, observed_key);
    const c10::impl::ExcludeDispatchKeyGuard inner_operators_unseen(observed_key);
    Call call(op, keys & below, *stack);
    observe_call(*kernel, call);
    call.finish();
  }

  rust::Box<BoxedKernel> kernel;
};

// Counts, not a flag: a thread must not go on while another is still registering.
std::atomic<uint64_t> announcements{1};
std::atomic<uint64_t> announcements_handled{0};

// It runs under the dispatcher's lock, so it cannot register anything itself.
struct NewOperatorListener final : c10::OpRegistrationListener {
  void onOperatorRegistered(const c10::OperatorHandle &) override { ++announcements; }
  void onOperatorDeregistered(const c10::OperatorHandle &) override {}
};

bool holds_tensors(const c10::TypePtr &type) {
  const auto inner = type->containedTypes();
  return type->kind() == c10::TypeKind::TensorType ||
         std::any_of(inner.begin(), inner.end(), holds_tensors);
}

Schema describe(const c10::OperatorHandle &op) {
  using c10::DispatchKey;
  const auto is_written = [](const c10::Argument &item) {
    return item.alias_info() != nullptr && item.alias_info()->isWrite();
  };
  Schema schema{};
  // Never a `std::string`: cxx's own C++ may be built for the other ABI.
  schema.name = op.schema().name().c_str();
  schema.is_seeded = op.hasTag(at::Tag::nondeterministic_seeded);
  schema.is_inplace_view = op.hasTag(at::Tag::inplace_view);
  schema.is_composite = op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
                        !op.hasKernelForDispatchKey(DispatchKey::CPU) &&
                        !op.hasKernelForDispatchKey(DispatchKey::CUDA);
  for (const auto &item : op.schema().arguments()) {
    schema.arguments.push_back({item.name().c_str(), is_written(item), item.is_out()});
  }
  for (const auto &item : op.schema().returns()) {
    schema.returns_new_tensors |= holds_tensors(item.type()) && item.alias_info() == nullptr;
  }
  return schema;
}

c10::KernelFunction kernel_for(const c10::OperatorHandle &op) {
  auto kernel = new_kernel(describe(op));
  if (is_transparent(*kernel)) {
    return c10::KernelFunction::makeFallthrough();
  }
  return c10::KernelFunction::makeFromBoxedFunctor(
      std::make_unique<ObservingKernel>(std::move(kernel)));
}

} // namespace

void register_new_operators() {
  if (announcements_handled == announcements) {
    return;
  }
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto &dispatcher = c10::Dispatcher::singleton();
  // Never freed: operators may run while static objects are destroyed.
  static auto &registrations = *new std::vector<c10::RegistrationHandleRAII>;
  if (registrations.empty()) {
    registrations.push_back(
        dispatcher.addRegistrationListener(std::make_unique<NewOperatorListener>()));
  }
  const uint64_t announced = announcements;
  for (const auto &name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (op && !op->hasKernelForDispatchKey(observed_key)) {
      registrations.push_back(dispatcher.registerImpl(name, observed_key, kernel_for(*op),
                                                      std::nullopt, nullptr, "tch-checkpoint"));
    }
  }
  announcements_handled = announced;
}

void set_observing(bool observing) {
  c10::impl::tls_set_dispatch_key_included(observed_key, observing);
}

uint64_t hide_operators() {
  auto keys = c10::impl::tls_local_dispatch_key_set();
  auto before = keys.excluded_; // Not const, as `raw_repr` is not in libtorch 2.4.
  keys.excluded_ = before.add(observed_key) | c10::autocast_dispatch_keyset |
                   c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  c10::impl::_force_tls_local_dispatch_key_set(keys);
  return before.raw_repr();
}

void restore_hidden(uint64_t excluded) {
  auto keys = c10::impl::tls_local_dispatch_key_set();
  keys.excluded_ = c10::DispatchKeySet(c10::DispatchKeySet::RAW, excluded);
  c10::impl::_force_tls_local_dispatch_key_set(keys);
}

} // namespace tch_checkpoint
