//! Tells tracked storages of the writes to them.

use std::sync::Arc;

use tch::Tensor;
use tch_checkpoint_bridge::{Call, Dense, RawTensor, Storage, StorageId, unobserved};

use super::owned::OwnedStorage;
use super::patch::Patch;
use super::tracked::TrackedStorage;
use crate::base::error::Result;
use crate::op::{Access, Operator};

/// The dense tensors that a call writes to, each with the way in which it does.
pub(crate) fn written<'a>(
    operator: &'a Operator,
    call: &'a Call<'_>,
) -> impl Iterator<Item = (Access, Dense<'a>)> {
    // Most operators write nothing, and their operands need no look.
    let count = if operator.writes { usize::MAX } else { 0 };
    call.operands()
        .take(count)
        .filter_map(|(argument, tensor)| {
            let access = operator.access(argument);
            if !access.writes() {
                return None;
            }
            Some((access, tensor.dense()?))
        })
}

/// The dense tensors among a call's operands.
pub(crate) fn dense_operands<'a>(call: &'a Call<'_>) -> impl Iterator<Item = Dense<'a>> {
    call.operands().filter_map(|(_, tensor)| tensor.dense())
}

/// Lets all that hold what a call is about to write keep the old bytes. Returns the copies that this
/// took. Saved tensors will get the storage itself, unless the write to it `is_replayed` for them.
pub(crate) fn protect(
    operator: &Operator,
    call: &Call<'_>,
    is_replayed: impl Fn(StorageId) -> bool,
) -> Result<Vec<Arc<OwnedStorage>>> {
    let mut copies = Vec::new();
    for (access, tensor) in written(operator, call) {
        if access == Access::Reshape {
            continue;
        }
        let Some(tracked) = TrackedStorage::find(tensor.storage_id()) else {
            continue;
        };
        copies.extend(tracked.before_write(|| Patch::take(call, access, tensor))?);
        if !is_replayed(tracked.id) {
            tracked.hold_for_savers(None);
        }
    }
    Ok(copies)
}

/// Copies `bytes` to the start of `storage`. No version counter and no holder learns of it.
pub(crate) fn overwrite(storage: &Storage, bytes: &Storage) -> Result<()> {
    unobserved(|| {
        let mut target = storage.byte_view()?.f_narrow(0, 0, bytes.bytes() as i64)?;
        Ok(target.f_copy_(&bytes.byte_view()?)?)
    })
}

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
    for tensor in tensors {
        let tensor = RawTensor::of(tensor);
        if tensor.has_weak_handle()
            && let Some(dense) = tensor.dense()
            && let Some(tracked) = TrackedStorage::find(dense.storage_id())
        {
            tracked.after_unseen_write();
        }
    }
}
