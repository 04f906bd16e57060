//! Takes back what a layer's second run writes, so that its buffers are updated once, in forward.

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{
    self as bridge, Call, RawTensor, Storage, StorageId, WeakStorage, unobserved,
};

use crate::operator::Operator;
use crate::tape::written;

#[derive(Default)]
pub(crate) struct UndoLog {
    /// Each storage that the run made or wrote to, with its old bytes if it is older than the run.
    storages: FxHashMap<StorageId, (WeakStorage, Option<Storage>)>,
}

impl UndoLog {
    pub(crate) fn observe(
        &mut self,
        operator: &Operator,
        call: &mut Call<'_>,
    ) -> bridge::Result<()> {
        for (_, tensor) in written(operator, call) {
            if !self.storages.contains_key(&tensor.storage_id()) {
                let storage = tensor.storage();
                let old = unobserved(|| storage.duplicate())?;
                self.storages
                    .insert(storage.id(), (storage.downgrade(), Some(old)));
            }
        }
        call.run();
        for tensor in call.results().filter_map(RawTensor::dense) {
            self.storages
                .entry(tensor.storage_id())
                .or_insert_with(|| (tensor.storage().downgrade(), None));
        }
        Ok(())
    }

    pub(super) fn undo(self) -> bridge::Result<()> {
        for (storage, old) in self.storages.into_values() {
            if let (Some(storage), Some(old)) = (storage.upgrade(), old) {
                let mut bytes = storage.byte_view()?.f_narrow(0, 0, old.bytes() as i64)?;
                bytes.f_copy_(&old.byte_view()?)?;
            }
        }
        Ok(())
    }
}
