#include "call.h"
#include "device.h"
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/hash.h>

namespace tch_checkpoint {

static bool is_list_of_tensors(const c10::IValue &value) {
  // By its items, since TorchScript builds lists whose declared type is neither tensor list.
  const auto items = value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>();
  return std::any_of(items.begin(), items.end(), [](const auto &item) { return item.isTensor(); });
}

// Calls `visit(tensor, element)` for each defined tensor in a value.
template <typename Visit> static void each_tensor(const c10::IValue &value, Visit visit) {
  const auto offer = [&](const c10::IValue &item, int32_t element) {
    if (item.isTensor() && item.toTensor().defined()) {
      visit(item.toTensor(), element);
    }
  };
  if (!value.isList()) {
    return offer(value, -1);
  }
  int32_t element = 0;
  for (const auto &item : value.toListRef()) {
    offer(item, element++);
  }
}

static void collect_results(const c10::Stack &stack, size_t base, Tensors &results) {
  for (size_t index = base; index < stack.size(); ++index) {
    each_tensor(stack[index],
                [&](const at::Tensor &tensor, int32_t) { results.push_back(tensor); });
  }
}

static void place(c10::IValue *arguments, Position position, at::Tensor tensor) {
  auto &argument = arguments[position.argument];
  if (position.element < 0) {
    argument = std::move(tensor);
  } else {
    argument.toList().set(position.element, std::move(tensor));
  }
}

// Lists are shared by reference, and those that hold tensors are about to be changed.
static c10::IValue own_copy(const c10::IValue &value) {
  return is_list_of_tensors(value) ? c10::IValue(value.toList().copy()) : value;
}

static void redispatch(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack &stack,
                       bool zeroes_allocations) {
  if (zeroes_allocations) {
    return redispatch_zeroing(op, keys, stack);
  }
  op.redispatchBoxed(keys, &stack);
}

Call::Call(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack &stack)
    : op_(op), keys_(keys), stack_(stack), base_(stack.size() - op.schema().arguments().size()) {
  for (uint32_t index = 0; base_ + index < stack.size(); ++index) {
    const auto &value = argument(index);
    if (value.isDevice()) {
      device_ = value.toDevice();
    } else if (value.isStorage() || value.isObject() || value.isTuple() || value.isGenericDict()) {
      is_capturable_ = false;
    }
    each_tensor(value, [&](const at::Tensor &tensor, int32_t element) {
      operands_.push_back(tensor);
      positions_.push_back({index, element});
    });
  }
}

rust::Vec<double> Call::numbers_argument(size_t index) const {
  rust::Vec<double> numbers;
  const auto &value = argument(index);
  for (const auto &item :
       value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>(&value, 1)) {
    if (item.isComplexDouble()) {
      numbers.push_back(item.toComplexDouble().real());
      numbers.push_back(item.toComplexDouble().imag());
    } else if (item.isInt() || item.isDouble() || item.isBool()) {
      numbers.push_back(item.toScalar().toDouble());
    }
  }
  return numbers;
}

// An item that is no number, flag or text, such as a tensor or a generator, counts as nothing.
static size_t hash_of_item(const c10::IValue &item) {
  if (item.isComplexDouble()) {
    return c10::get_hash(item.toComplexDouble().real(), item.toComplexDouble().imag());
  }
  const bool is_plain = item.isInt() || item.isDouble() || item.isBool() || item.isString();
  return is_plain ? c10::IValue::hash(item) : 0;
}

size_t Call::hash_of_numbers() const {
  size_t hash = 0;
  for (size_t index = base_; index < stack_.size(); ++index) {
    const auto &value = stack_[index];
    for (const auto &item :
         value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>(&value, 1)) {
      hash = c10::hash_combine(hash, hash_of_item(item));
    }
  }
  return hash;
}

Device Call::device() const {
  if (device_ && device_->is_cpu()) {
    return from_torch(c10::Device(c10::kCPU));
  }
  if (device_) {
    return from_torch(
        device_->has_index() ? *device_ : c10::impl::VirtualGuardImpl(device_->type()).getDevice());
  }
  const auto *off_cpu = std::find_if(operands_.begin(), operands_.end(),
                                     [](const at::Tensor &tensor) { return !tensor.is_cpu(); });
  return from_torch(off_cpu == operands_.end() ? c10::Device(c10::kCPU) : off_cpu->device());
}

size_t Call::result_bytes_on_meta() const {
  if (!op_.hasComputedKernelForDispatchKey(c10::DispatchKey::Meta)) {
    return 0;
  }
  c10::Stack stack;
  for (size_t index = base_; index < stack_.size(); ++index) {
    const auto &value = stack_[index];
    stack.push_back(value.isDevice()      ? c10::IValue(c10::Device(c10::kMeta))
                    : value.isGenerator() ? c10::IValue()
                                          : own_copy(value));
  }
  for (size_t index = 0; index < operands_.size(); ++index) {
    const auto &tensor = operands_[index];
    if (!tensor.is_cpu() || tensor.dim() > 0) {
      place(stack.data(), positions_[index],
            at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type()));
    }
  }
  try {
    op_.callBoxed(&stack);
  } catch (const c10::Error &) {
    // Attention fails here each time, and a message for Rust would look up a whole backtrace.
    return 0;
  }
  Tensors results;
  collect_results(stack, 0, results);
  size_t bytes = 0;
  for (const auto &result : results) {
    bytes += result.nbytes();
  }
  return bytes;
}

std::unique_ptr<Captured> Call::capture() const {
  std::unique_ptr<Captured> call(new Captured{op_,
                                              keys_,
                                              c10::impl::tls_local_dispatch_key_set(),
                                              c10::GradMode::is_enabled(),
                                              zeroes_allocations_,
                                              {},
                                              {}});
  for (size_t index = base_; index < stack_.size(); ++index) {
    call->arguments.push_back(own_copy(stack_[index]));
  }
  for (size_t index = 0; index < operands_.size(); ++index) {
    // No layout describes a quantized tensor, and it has no history that could make a cycle.
    if (!operands_[index].is_quantized()) {
      call->positions.push_back(positions_[index]);
      place(call->arguments.data(), positions_[index], at::Tensor());
    }
  }
  return call;
}

bool Call::run() {
  has_run_ = true;
  try {
    redispatch(op_, keys_, stack_, zeroes_allocations_);
    collect_results(stack_, base_, results_);
  } catch (const c10::OutOfMemoryError &error) {
    out_of_memory_message_ = error.what_without_backtrace();
    error_ = std::current_exception();
  } catch (...) {
    error_ = std::current_exception();
  }
  return !error_;
}

void Call::prepare_rewind() {
  first_arguments_.assign(stack_.begin() + base_, stack_.end());
  if (!op_.hasTag(at::Tag::nondeterministic_seeded)) {
    return;
  }
  generator_ = at::globalContext().defaultGenerator(to_torch(device()));
  for (const auto &value : first_arguments_) {
    if (value.isGenerator() && value.toGenerator().defined()) {
      generator_ = value.toGenerator();
    }
  }
  const std::lock_guard lock(generator_.mutex());
  first_generator_ = generator_.clone();
}

void Call::rewind() {
  if (generator_.defined()) {
    const std::lock_guard lock(generator_.mutex());
    if (!generator_.get_state().equal(first_generator_.get_state())) {
      take_state(generator_, first_generator_.clone());
    }
  }
  stack_.resize(base_);
  stack_.insert(stack_.end(), first_arguments_.begin(), first_arguments_.end());
  has_run_ = false;
  error_ = nullptr;
  out_of_memory_message_.clear();
}

std::unique_ptr<Generator> Call::run_on_private_generator(size_t generator_argument) {
  auto &given = argument(generator_argument);
  at::Generator shared = given.isGenerator() && given.toGenerator().defined()
                             ? given.toGenerator()
                             : at::globalContext().defaultGenerator(to_torch(device()));
  const std::lock_guard lock(shared.mutex());
  auto start = std::make_unique<Generator>(shared.clone());
  const auto own = shared.clone();
  given = own;
  const bool succeeded = run();
  take_state(shared, own);
  return succeeded ? std::move(start) : nullptr;
}

void Call::draw_from(size_t generator_argument, const Generator &generator) {
  argument(generator_argument) = generator.clone();
}

void Call::finish() {
  if (!has_run_) {
    run();
  }
  if (error_) {
    std::rethrow_exception(error_);
  }
}

void Replay::begin(const Captured &call) {
  clear();
  for (const auto &argument : call.arguments) {
    stack_.push_back(own_copy(argument));
  }
}

void Replay::bind(const Captured &call, size_t operand, const Storage &storage,
                  const Header &header, rust::Slice<const int64_t> dims) {
  auto tensor = assemble(storage, header, dims);
  // Some kernels choose their algorithm by it.
  if (header.requires_grad) {
    tensor.set_requires_grad(true);
  }
  place(stack_.data(), call.positions[operand], std::move(tensor));
}

void Replay::draw_from(size_t generator_argument, const Generator &generator) {
  stack_.at(generator_argument) = generator.clone();
}

void Replay::run(const Captured &call) {
  auto local_keys = call.local_keys;
  local_keys.excluded_ = local_keys.excluded_ | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  const c10::impl::ForceDispatchKeyGuard keys(local_keys);
  const c10::AutoGradMode grad_mode(call.grad_mode);
  redispatch(call.op, call.keys, stack_, call.zeroes_allocations);
  collect_results(stack_, 0, results_);
  stack_.clear();
}

void Replay::clear() {
  stack_.clear();
  results_.clear();
}

std::unique_ptr<Replay> new_replay() { return std::make_unique<Replay>(); }

} // namespace tch_checkpoint
