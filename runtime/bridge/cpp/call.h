// One operator call: as it happens, as it is stored, and as it is run again.
#pragma once
#include "tensor.h"
#include <ATen/core/dispatch/Dispatcher.h>

namespace tch_checkpoint {

using Generator = at::Generator;

// Where a tensor sits among the arguments. `element` is negative outside a list.
struct Position {
  uint32_t argument;
  int32_t element;
};
using Positions = c10::SmallVector<Position, 4>;
using Tensors = c10::SmallVector<at::Tensor, 4>;

// A call without its dense tensors, with the thread's state that picks its kernel.
struct Captured {
  c10::OperatorHandle op;
  c10::DispatchKeySet keys;
  c10::impl::LocalDispatchKeySet local_keys;
  bool grad_mode;
  bool zeroes_allocations;
  c10::SmallVector<c10::IValue, 4> arguments;
  Positions positions;
};

// Runs an operator with each tensor that its kernel allocates set to zeros. See dispatch.cc.
void redispatch_zeroing(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack &stack);

class Call {
public:
  Call(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack &stack);

  size_t operand_count() const { return operands_.size(); }
  const RawTensor &operand(size_t index) const { return operands_[index]; }
  size_t operand_argument(size_t index) const { return positions_[index].argument; }
  int32_t operand_element(size_t index) const { return positions_[index].element; }
  size_t result_count() const { return results_.size(); }
  const RawTensor &result(size_t index) const { return results_[index]; }
  bool is_capturable() const { return is_capturable_; }
  double number_argument(size_t index) const { return argument(index).toScalar().toDouble(); }
  rust::Vec<double> numbers_argument(size_t index) const;
  size_t hash_of_numbers() const;
  Device device() const;

  size_t result_bytes_on_meta() const;
  std::unique_ptr<Captured> capture() const;
  bool run();
  std::unique_ptr<Generator> run_on_private_generator(size_t generator_argument);
  void draw_from(size_t generator_argument, const Generator &generator);
  bool has_failed() const { return error_ != nullptr; }
  void look_inside() { looks_inside_ = true; }
  bool looks_inside() const { return looks_inside_; }
  void zero_allocations() { zeroes_allocations_ = true; }
  // What the allocator said, if the run failed for lack of memory, and else nothing.
  rust::String out_of_memory_message() const { return out_of_memory_message_.c_str(); }
  // A run uses up its arguments, and may draw. These two take a failed run back.
  void prepare_rewind();
  void rewind();
  // Runs the call if Rust did not, and throws what the operator threw.
  void finish();

private:
  c10::IValue &argument(size_t index) const { return stack_[base_ + index]; }

  const c10::OperatorHandle &op_;
  c10::DispatchKeySet keys_;
  c10::Stack &stack_;
  size_t base_;
  Tensors operands_;
  Positions positions_;
  Tensors results_;
  std::optional<c10::Device> device_;
  bool is_capturable_ = true;
  bool has_run_ = false;
  bool looks_inside_ = false;
  bool zeroes_allocations_ = false;
  std::exception_ptr error_;
  std::string out_of_memory_message_;
  c10::Stack first_arguments_;
  // The generator that the call draws from, and a clone of it from before the first run.
  at::Generator generator_, first_generator_;
};

class Replay {
public:
  void begin(const Captured &call);
  void bind(const Captured &call, size_t operand, const Storage &storage, const Header &header,
            rust::Slice<const int64_t> dims);
  void draw_from(size_t generator_argument, const Generator &generator);
  void run(const Captured &call);
  void clear();
  size_t result_count() const { return results_.size(); }
  const RawTensor &result(size_t index) const { return results_[index]; }

private:
  c10::Stack stack_;
  Tensors results_;
};

std::unique_ptr<Replay> new_replay();

} // namespace tch_checkpoint
