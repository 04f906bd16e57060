// Tensors taken apart into storage, version counter and layout, and put together again.
#pragma once
#include "rust/cxx.h"
#include <ATen/core/Tensor.h>
#include <optional>
#include <torch/version.h>

namespace tch_checkpoint {

struct Device;
struct Header;
struct Weight;
using RawTensor = at::Tensor;

// A reference-counted pointer that Rust holds by value, as one word.
template <typename Pointer> struct Handle {
  using IsRelocatable = std::true_type;
  static_assert(sizeof(Pointer) == sizeof(size_t));
  Pointer pointer;
};
using Storage = Handle<c10::intrusive_ptr<c10::StorageImpl>>;
using WeakStorage = Handle<c10::weak_intrusive_ptr<c10::StorageImpl>>;
using WeakTensor = Handle<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>>;
using Version = Handle<c10::VariableVersion>;

template <typename T> T copy_handle(const T &handle) { return handle; }
template <typename T> void destroy_handle(T &handle) { handle.~T(); }

bool is_dense(const RawTensor &tensor);
bool is_nested(const RawTensor &tensor);
bool is_quantized(const RawTensor &tensor);
bool has_weak_handle(const RawTensor &tensor);
bool is_parameter(const RawTensor &tensor);
bool has_history(const RawTensor &tensor);
Device tensor_device(const RawTensor &tensor);
Header header(const RawTensor &tensor);
rust::Slice<const int64_t> sizes(const RawTensor &tensor);
rust::Slice<const int64_t> strides(const RawTensor &tensor);
size_t storage_id(const RawTensor &tensor);
Storage storage_of(const RawTensor &tensor);
Version version_of(const RawTensor &tensor);
RawTensor *without_history(const RawTensor &tensor);

at::Tensor assemble(const Storage &storage, const Header &header, rust::Slice<const int64_t> dims);
RawTensor *new_view(const Storage &storage, const Header &header, rust::Slice<const int64_t> dims);
RawTensor *new_byte_view(const Storage &storage);
void share_version(const RawTensor &tensor, const Version &version);

Storage allocate(Device device, size_t bytes);
void zero_bytes(const Storage &storage);
size_t storage_bytes(const Storage &storage);
Device storage_device(const Storage &storage);
bool is_unique(const Storage &storage);
void read_bytes(const Storage &storage, size_t offset, rust::Slice<uint8_t> target);
void write_bytes(Storage &storage, size_t offset, rust::Slice<const uint8_t> source);
WeakStorage downgrade(const Storage &storage);
Storage upgrade(const WeakStorage &storage);
WeakTensor downgrade_tensor(const RawTensor &tensor);
WeakTensor downgrade_base(const RawTensor &tensor);
Weight weight_of(const WeakTensor &tensor);
RawTensor *upgrade_tensor(const WeakTensor &tensor);
uint32_t current_version(const Version &version);
void advance_version(const Version &version);

bool can_take_bytes();
Storage take_bytes(const Storage &storage, rust::Str message);
void put_bytes_back(const Storage &storage, const Storage &bytes);

} // namespace tch_checkpoint
