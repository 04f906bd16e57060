//! Writes that libtorch does not see.

use tch::Tensor;
use tch_checkpoint_bridge::RawTensor;

use crate::storage::tracked::TrackedStorage;

/// Says that code which libtorch cannot see has just written to these tensors: a collective that
/// was called directly, or a kernel that was given a raw pointer.
///
/// Call it right after the write. A region then holds what was written, and never replays the
/// operator that made the tensor in its place. On a tensor that no region knows, it does nothing.
///
/// ```
/// # use tch::{Device, Kind, Tensor};
/// # fn all_reduce(_: *mut std::ffi::c_void, _: usize) {}
/// # let x = Tensor::randn([8, 8], (Kind::Float, Device::Cpu)).set_requires_grad(true);
/// let y = tch_checkpoint::checkpoint(|| {
///     let partial = x.matmul(&x);
///     all_reduce(partial.data_ptr(), partial.numel());
///     tch_checkpoint::foreign_write(&[&partial]);
///     partial.gelu("none")
/// });
/// ```
pub fn foreign_write(tensors: &[&Tensor]) {
    let followed = tensors.iter().map(|tensor| RawTensor::of(tensor));
    let followed = followed.filter(|tensor| tensor.has_weak_handle());
    followed
        .filter_map(|tensor| TrackedStorage::find(tensor.dense()?.storage_id()))
        .for_each(|buffer| buffer.after_unseen_write());
}
