#include "dispatch.h"
#include "call.h"
#include <ATen/ops/add_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/fill_ops.h>
#include <ATen/ops/resize_ops.h>
#include <ATen/ops/zero_ops.h>
#include <c10/util/ScopeExit.h>

namespace tch_checkpoint {

constexpr auto observed_key = c10::DispatchKey::Python;
// Every thread has it on, and only factories have a kernel there.
constexpr auto write_key = c10::DispatchKey::BackendSelect;
constexpr c10::DispatchKeySet below_write_key(c10::DispatchKeySet::FULL_AFTER, write_key);

namespace {

using SharedKernel = std::shared_ptr<rust::Box<BoxedKernel>>;

// While it is set, the operators inside a kernel come to the observed key, and Rust hears of none.
thread_local bool is_zeroing = false;

// Runs one of those, and zeroes the bytes that it has allocated and left as they were.
void run_inner(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
  const auto &[name, overload] = op.operator_name();
  const bool is_empty =
      (name == "aten::empty" || name == "aten::empty_strided") && overload != "out";
  const bool is_resize = name == "aten::resize_";
  size_t old_bytes = 0;
  if (is_resize) {
    const auto &tensor = (stack->end() - op.schema().arguments().size())->toTensor();
    old_bytes = is_dense(tensor) ? tensor.storage().nbytes() : 0;
  }
  op.redispatchBoxed(keys, stack);
  if ((is_empty || is_resize) && is_dense(stack->back().toTensor())) {
    const c10::impl::ExcludeDispatchKeyGuard unseen(observed_key);
    const auto storage = storage_of(stack->back().toTensor());
    if (storage_bytes(storage) > old_bytes) {
      const std::unique_ptr<RawTensor> bytes(new_byte_view(storage));
      bytes->slice(0, static_cast<int64_t>(old_bytes)).zero_();
    }
  }
}

struct ObservingKernel final : c10::OperatorKernel {
  explicit ObservingKernel(SharedKernel kernel) : kernel(std::move(kernel)) {}

  void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
    constexpr c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, observed_key);
    if (is_zeroing) {
      return run_inner(op, keys & below, stack);
    }
    std::optional<c10::impl::ExcludeDispatchKeyGuard> inner_operators_unseen(observed_key);
    Call call(op, keys & below, *stack);
    observe_call(**kernel, call);
    if (call.looks_inside()) {
      inner_operators_unseen.reset();
    }
    call.finish();
  }

  SharedKernel kernel;
};

// Rust has a weak handle to each storage that it follows.
bool may_be_followed(const c10::IValue &value) {
  if (value.isList()) {
    const auto items = value.toListRef();
    return std::any_of(items.begin(), items.end(), may_be_followed);
  }
  return value.isTensor() && has_weak_handle(value.toTensor());
}

// Rust has heard of the outer operator already, or has hidden this one from itself.
bool is_hidden() { return is_zeroing || c10::impl::tls_is_dispatch_key_excluded(observed_key); }

struct WriteKernel final : c10::OperatorKernel {
  explicit WriteKernel(SharedKernel kernel) : kernel(std::move(kernel)) {}

  void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
    const auto arguments = stack->end() - op.schema().arguments().size();
    if (std::none_of(arguments, stack->end(), may_be_followed) || is_hidden()) {
      return op.redispatchBoxed(keys & below_write_key, stack);
    }
    const c10::impl::ExcludeDispatchKeyGuard inner_operators_unseen(observed_key);
    Call call(op, keys & below_write_key, *stack);
    observe_write(**kernel, call);
    call.finish();
  }

  SharedKernel kernel;
};

// Stands before the `WriteKernel` of an operator that writes only to `self`. It boxes the arguments
// only if Rust is to hear of the call, because boxing takes as long as the work on a small tensor.
template <typename Op, typename Signature = typename Op::schema> struct UnboxedWriteKernel;

template <typename Op, typename Result, typename Self, typename... Others>
struct UnboxedWriteKernel<Op, Result(Self, Others...)> final : c10::OperatorKernel {
  UnboxedWriteKernel(const c10::OperatorHandle &op, const SharedKernel &kernel)
      : op(op), boxed(c10::BoxedKernel::makeFromFunctor(std::make_unique<WriteKernel>(kernel))) {}

  Result operator()(c10::DispatchKeySet keys, Self self, Others... others) {
    if (!has_weak_handle(self) || is_hidden()) {
      return Op::redispatch(keys & below_write_key, self, others...);
    }
    using Boxing = c10::impl::BoxedKernelWrapper<Result(Self, Others...)>;
    return Boxing::call(boxed, op, keys, self, others...);
  }

  c10::OperatorHandle op;
  c10::BoxedKernel boxed;
};

template <typename Op>
c10::KernelFunction unboxed_write_kernel(const c10::OperatorHandle &op,
                                         const SharedKernel &kernel) {
  using Kernel = UnboxedWriteKernel<Op>;
  return c10::KernelFunction::makeFromUnboxedFunctor<false, Kernel>(
      std::make_unique<Kernel>(op, kernel));
}

// The five that are not boxed make nearly all of the writes in a profile of a training step, since
// autograd and other kernels call them.
c10::KernelFunction write_kernel(const c10::OperatorHandle &op, const SharedKernel &kernel) {
  const auto name = c10::toString(op.operator_name());
  if (name == "aten::add_.Tensor") {
    return unboxed_write_kernel<at::_ops::add__Tensor>(op, kernel);
  }
  if (name == "aten::copy_") {
    return unboxed_write_kernel<at::_ops::copy_>(op, kernel);
  }
  if (name == "aten::fill_.Scalar") {
    return unboxed_write_kernel<at::_ops::fill__Scalar>(op, kernel);
  }
  if (name == "aten::resize_") {
    return unboxed_write_kernel<at::_ops::resize_>(op, kernel);
  }
  if (name == "aten::zero_") {
    return unboxed_write_kernel<at::_ops::zero_>(op, kernel);
  }
  return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<WriteKernel>(kernel));
}

// `set_data` is no operator, but it first calls this one, which nothing else does.
void before_set_data(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
  const auto &tensor = stack->at(stack->size() - 2).toTensor();
  if (has_weak_handle(tensor)) {
    observe_set_data(tensor);
  }
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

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
  schema.is_pointwise = op.hasTag(at::Tag::pointwise);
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

using Registrations = std::vector<c10::RegistrationHandleRAII>;

void register_kernels(const c10::OperatorHandle &op, Registrations &registrations) {
  using c10::KernelFunction;
  const auto add = [&](c10::DispatchKey key, KernelFunction function) {
    registrations.push_back(c10::Dispatcher::singleton().registerImpl(
        op.operator_name(), key, std::move(function), {}, nullptr, "tch-checkpoint"));
  };
  if (op.schema().name() == "aten::_has_compatible_shallow_copy_type") {
    add(c10::DispatchKey::Autograd, KernelFunction::makeFromBoxedFunction<before_set_data>());
  }
  const auto kernel = std::make_shared<rust::Box<BoxedKernel>>(new_kernel(describe(op)));
  if (is_transparent(**kernel)) {
    return add(observed_key, KernelFunction::makeFallthrough());
  }
  add(observed_key,
      KernelFunction::makeFromBoxedFunctor(std::make_unique<ObservingKernel>(kernel)));
  if (sees_writes(**kernel) && !op.hasKernelForDispatchKey(write_key)) {
    add(write_key, write_kernel(op, kernel));
  }
}

} // namespace

void redispatch_zeroing(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                        c10::Stack &stack) {
  auto local_keys = c10::impl::tls_local_dispatch_key_set();
  local_keys.included_ = local_keys.included_.add(observed_key);
  local_keys.excluded_ = local_keys.excluded_.remove(observed_key);
  const c10::impl::ForceDispatchKeyGuard inner_operators_seen(local_keys);
  const bool was_zeroing = std::exchange(is_zeroing, true);
  const auto restore = c10::make_scope_exit([&] { is_zeroing = was_zeroing; });
  op.redispatchBoxed(keys, &stack);
}

rust::Vec<Schema> schemas() {
  auto &dispatcher = c10::Dispatcher::singleton();
  rust::Vec<Schema> schemas;
  for (const auto &name : dispatcher.getAllOpNames()) {
    if (const auto op = dispatcher.findSchema(name)) {
      schemas.push_back(describe(*op));
    }
  }
  return schemas;
}

void register_new_operators() {
  if (announcements_handled == announcements) {
    return;
  }
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  auto &dispatcher = c10::Dispatcher::singleton();
  // Never freed: operators may run while static objects are destroyed.
  static auto &registrations = *new Registrations;
  if (registrations.empty()) {
    registrations.push_back(
        dispatcher.addRegistrationListener(std::make_unique<NewOperatorListener>()));
  }
  const uint64_t announced = announcements;
  for (const auto &name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (op && !op->hasKernelForDispatchKey(observed_key)) {
      register_kernels(*op, registrations);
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
