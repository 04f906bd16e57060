//! Tells the storages that a call is about to write to.

use std::sync::Arc;

use tch_checkpoint_bridge::{Call, Dense, Storage, StorageId, unobserved};

use super::buffer::TrackedStorage;
use super::patch::Patch;
use super::stored::OwnedStorage;
use crate::base::error::Result;
use crate::op::{Access, Operator};

/// The dense tensors that a call writes to.
pub(crate) fn written<'a>(
    operator: &'a Operator,
    call: &'a Call<'_>,
) -> impl Iterator<Item = (Access, Dense<'a>)> {
    let operands = call.operands().filter(|_| operator.writes);
    operands.filter_map(|(argument, tensor)| {
        let access = Some(operator.access(argument)).filter(|access| access.writes())?;
        Some((access, tensor.dense()?))
    })
}

/// Saves the old bytes for all that hold them, and returns the copies that this took. Saved tensors
/// will get the storage itself, unless the write `is_replayed` for them.
pub(crate) fn protect(
    operator: &Operator,
    call: &Call<'_>,
    is_replayed: impl Fn(StorageId) -> bool,
) -> Result<Vec<Arc<OwnedStorage>>> {
    let mut copies = Vec::new();
    for (access, tensor) in written(operator, call) {
        let id = tensor.storage_id();
        let Some(buffer) = TrackedStorage::find(id).filter(|_| access != Access::Reshape) else {
            continue;
        };
        copies.extend(buffer.before_write(|| Patch::take(call, access, tensor))?);
        if !is_replayed(id) {
            buffer.hold_for_savers(None);
        }
    }
    Ok(copies)
}

/// No version counter and no holder learns of it.
pub(crate) fn overwrite(storage: &Storage, bytes: &Storage) -> Result<()> {
    unobserved(|| {
        let mut target = storage.byte_view()?.f_narrow(0, 0, bytes.bytes() as i64)?;
        Ok(target.f_copy_(&bytes.byte_view()?)?)
    })
}
