#include "tensor.h"
#include "device.h"
#include <ATen/ops/empty.h>
#include <cstring>

namespace tch_checkpoint {

// Whether this libtorch can forbid all access to a storage's bytes, and allow it again.
template <typename Impl, typename = void> constexpr bool can_forbid_access = false;
template <typename Impl>
constexpr bool can_forbid_access<
    Impl, std::void_t<decltype(std::declval<Impl>().clear_data_ptr_access_error_msg_())>> = true;

// The usual accessor throws while the storage's bytes are taken.
template <typename Impl> static const c10::DataPtr &data_pointer(Impl &storage) {
  if constexpr (can_forbid_access<Impl>) {
    return storage._mutable_data_ptr_no_checks();
  } else {
    return storage.data_ptr();
  }
}

bool is_dense(const RawTensor &tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet wrappers({DispatchKey::Python, DispatchKey::ZeroTensor,
                                          DispatchKey::Functionalize, DispatchKey::Batched,
                                          DispatchKey::FuncTorchBatched});
  if (!tensor.defined() || !tensor.has_storage() || tensor.is_meta() || tensor.is_inference()) {
    return false;
  }
  const auto keys = tensor.key_set();
  auto &storage = *tensor.storage().unsafeGetStorageImpl();
  const bool is_borrowed = storage.nbytes() > 0 && data_pointer(storage).get_context() == nullptr;
  return keys.has(DispatchKey::Dense) && !keys.has_any(wrappers) && !is_borrowed;
}

bool is_nested(const RawTensor &tensor) { return tensor.is_nested(); }
bool is_quantized(const RawTensor &tensor) { return tensor.is_quantized(); }

bool has_weak_handle(const RawTensor &tensor) {
  if (!tensor.defined() || !tensor.has_storage()) {
    return false;
  }
  // The pointer only borrows the storage, since counting a new owner takes two atomic operations.
  using Pointer = c10::intrusive_ptr<c10::StorageImpl>;
  auto borrowed = Pointer::reclaim(tensor.storage().unsafeGetStorageImpl());
  const bool has_one = borrowed.weak_use_count() > 1;
  borrowed.release();
  return has_one;
}

bool is_parameter(const RawTensor &tensor) {
  return (tensor.is_view() ? tensor._base() : tensor).requires_grad() && !has_history(tensor);
}

bool has_history(const RawTensor &tensor) {
  return !(tensor.is_view() ? tensor._base().is_leaf() : tensor.is_leaf());
}

Device tensor_device(const RawTensor &tensor) { return from_torch(tensor.device()); }

Header header(const RawTensor &tensor) {
  return {tensor.key_set().raw_repr(),
          tensor.storage_offset(),
          static_cast<int8_t>(tensor.scalar_type()),
          static_cast<uint8_t>(tensor.itemsize()),
          tensor.requires_grad(),
          tensor.unsafeGetTensorImpl()->is_wrapped_number(),
          from_torch(tensor.device())};
}

rust::Slice<const int64_t> sizes(const RawTensor &tensor) {
  return {tensor.sizes().data(), tensor.sizes().size()};
}

rust::Slice<const int64_t> strides(const RawTensor &tensor) {
  return {tensor.strides().data(), tensor.strides().size()};
}

size_t storage_id(const RawTensor &tensor) {
  return reinterpret_cast<size_t>(tensor.storage().unsafeGetStorageImpl());
}

Storage storage_of(const RawTensor &tensor) {
  using Pointer = c10::intrusive_ptr<c10::StorageImpl>;
  return {Pointer::reclaim_copy(tensor.storage().unsafeGetStorageImpl())};
}

Version version_of(const RawTensor &tensor) {
  return {tensor.unsafeGetTensorImpl()->version_counter()};
}

RawTensor *without_history(const RawTensor &tensor) { return new at::Tensor(tensor.tensor_data()); }

at::Tensor assemble(const Storage &storage, const Header &header, rust::Slice<const int64_t> dims) {
  const size_t rank = dims.size() / 2;
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage.pointer), c10::DispatchKeySet(c10::DispatchKeySet::RAW, header.keys),
      c10::scalarTypeToTypeMeta(static_cast<c10::ScalarType>(header.dtype)));
  auto *impl = tensor.unsafeGetTensorImpl();
  impl->set_sizes_and_strides(c10::IntArrayRef(dims.data(), rank),
                              c10::IntArrayRef(dims.data() + rank, rank), header.offset);
  if (header.is_wrapped_number) {
    impl->set_wrapped_number(true);
  }
  return tensor;
}

RawTensor *new_view(const Storage &storage, const Header &header, rust::Slice<const int64_t> dims) {
  return new at::Tensor(assemble(storage, header, dims));
}

RawTensor *new_byte_view(const Storage &storage) {
  const auto options = at::TensorOptions(storage.pointer->device()).dtype(at::kByte);
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage.pointer), c10::DispatchKeySet(options.computeDispatchKey()),
      options.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(static_cast<int64_t>(storage_bytes(storage)));
  return new at::Tensor(std::move(tensor));
}

void share_version(const RawTensor &tensor, const Version &version) {
  if (version.pointer.enabled()) {
    tensor.unsafeGetTensorImpl()->set_version_counter(version.pointer);
  }
}

Storage allocate(Device device, size_t bytes) {
  const auto options = at::TensorOptions(to_torch(device)).dtype(at::kByte);
  return storage_of(at::empty({static_cast<int64_t>(bytes)}, options));
}

void zero_bytes(const Storage &storage) {
  std::unique_ptr<RawTensor>(new_byte_view(storage))->zero_();
}

size_t storage_bytes(const Storage &storage) { return storage.pointer->nbytes(); }
Device storage_device(const Storage &storage) { return from_torch(storage.pointer->device()); }
bool is_unique(const Storage &storage) { return storage.pointer.use_count() == 1; }

void read_bytes(const Storage &storage, size_t offset, rust::Slice<uint8_t> target) {
  std::memcpy(target.data(), static_cast<const uint8_t *>(storage.pointer->data()) + offset,
              target.size());
  // Bytes that nothing has written have some fixed value from here on, even under LTO.
  asm volatile("" : : "r"(target.data()) : "memory");
}

void write_bytes(Storage &storage, size_t offset, rust::Slice<const uint8_t> source) {
#if TORCH_VERSION_MINOR >= 1
  void *target = storage.pointer->mutable_data();
#else
  void *target = storage.pointer->data();
#endif
  std::memcpy(static_cast<uint8_t *>(target) + offset, source.data(), source.size());
}

WeakStorage downgrade(const Storage &storage) {
  return {c10::weak_intrusive_ptr<c10::StorageImpl>(storage.pointer)};
}

Storage upgrade(const WeakStorage &storage) { return {storage.pointer.lock()}; }

WeakTensor downgrade_tensor(const RawTensor &tensor) {
  return {decltype(WeakTensor::pointer)(tensor.getIntrusivePtr())};
}

WeakTensor downgrade_base(const RawTensor &tensor) {
  return downgrade_tensor(tensor.is_view() ? at::Tensor(tensor._base()) : tensor);
}

Weight weight_of(const WeakTensor &handle) {
  const at::Tensor tensor(handle.pointer.lock());
  if (!is_dense(tensor) || !tensor.is_leaf()) {
    return {};
  }
  return {tensor.nbytes(), tensor_device(tensor), tensor.requires_grad(), tensor.grad().defined()};
}

RawTensor *upgrade_tensor(const WeakTensor &tensor) {
  return new at::Tensor(tensor.pointer.lock());
}

uint32_t current_version(const Version &version) {
  return version.pointer.enabled() ? version.pointer.current_version() : 0;
}

void advance_version(const Version &version) {
  if (version.pointer.enabled()) {
    c10::VariableVersion(version.pointer).bump();
  }
}

bool can_take_bytes() { return can_forbid_access<c10::StorageImpl>; }

// With no message, access is allowed again.
template <typename Impl> static void forbid_access(Impl &storage, const std::string *message) {
  if constexpr (!can_forbid_access<Impl>) {
    throw std::runtime_error("this libtorch cannot take a storage's bytes");
  } else if (message != nullptr) {
    storage.release_data_and_set_meta_custom_data_ptr_error_msg_(*message);
  } else {
    storage.clear_data_ptr_access_error_msg_();
  }
}

Storage take_bytes(const Storage &storage, rust::Str message) {
  auto &impl = *storage.pointer;
  const std::string text(message.data(), message.size());
  forbid_access(impl, &text);
  // It has a context, so that `is_dense` does not take it for borrowed memory.
  c10::DataPtr placeholder(nullptr, &impl, [](void *) {}, impl.device());
  auto bytes = impl.set_data_ptr(std::move(placeholder));
  return {c10::make_intrusive<c10::StorageImpl>(c10::StorageImpl::use_byte_size_t(),
                                                static_cast<int64_t>(impl.nbytes()),
                                                std::move(bytes), nullptr, false)};
}

void put_bytes_back(const Storage &storage, const Storage &bytes) {
  c10::DataPtr nothing(nullptr, bytes.pointer->device());
  storage.pointer->set_data_ptr(bytes.pointer->set_data_ptr(std::move(nothing)));
  bytes.pointer->set_nbytes(0);
  forbid_access(*storage.pointer, nullptr);
}

} // namespace tch_checkpoint
