//! Follows what operators write, whether they go on the tape or not.

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Call, Dense, RawTensor, Storage, StorageId, unobserved};

use super::record::Recording;
use super::slots::Content;
use crate::fault::Result;
use crate::held::{Held, Patch};
use crate::operator::{Access, Operator};

/// A storage that an operator is about to write to.
pub(super) struct Write {
    pub(super) storage: Storage,
    pub(super) bytes: usize,
    /// The operator will set every byte of a storage that the region made, and read none.
    pub(super) is_fresh: bool,
    /// The tape can rebuild the bytes that the operator starts from.
    pub(super) is_rebuilt: bool,
}
pub(super) type Writes = SmallVec<[Write; 2]>;

impl Recording {
    pub(super) fn find_writes(&mut self, operator: &Operator, call: &Call<'_>) -> Writes {
        let mut writes = Writes::new();
        for (access, tensor) in written(operator, call) {
            let storage = tensor.storage();
            let slot = self.slots.see(tensor, &mut self.graph, &self.boundaries);
            if writes
                .iter()
                .any(|write| write.storage.id() == storage.id())
            {
                continue;
            }
            let is_fresh = slot.is_made_here
                && matches!(access, Access::Fill | Access::Out)
                && tensor.layout().covers(storage.bytes())
                && operands_on(call, storage.id()) == 1;
            let is_rebuilt = slot.rebuilt_value(&self.graph).is_some();
            writes.push(Write {
                bytes: storage.bytes(),
                storage,
                is_fresh,
                is_rebuilt,
            });
        }
        writes
    }

    /// Lets any region that holds a storage keep its old bytes through the call's writes.
    pub(super) fn protect_holders(&mut self, operator: &Operator, call: &Call<'_>) -> Result<()> {
        if !operator.writes {
            return Ok(());
        }
        for (access, tensor) in written(operator, call) {
            let id = tensor.storage_id();
            let mut held = Held::newest(id);
            if let Some(before) = held.take_if(|_| access != Access::Reshape) {
                let watch = &self.slot(id).watch;
                held =
                    unobserved(|| before.outlive_write(Patch::take(call, access, tensor), watch))?;
            }
            self.unsettled.push((id, held));
        }
        Ok(())
    }

    /// Notes the effects of a call that has run and will not be replayed.
    pub(super) fn leave_off(&mut self, operator: &Operator, call: &Call<'_>) -> Result<()> {
        for (access, tensor) in written(operator, call) {
            let storage = tensor.storage();
            // After `set_`, the tensor is on a storage that may not have been seen.
            let Some(slot) = self.slots.0.get_mut(&storage.id()) else {
                continue;
            };
            if access != Access::Reshape || storage.bytes() != slot.bytes {
                slot.forget_content();
            }
        }
        // A sparse tensor can share the storage of the dense one that it was made from.
        if call.results().any(|tensor| tensor.dense().is_none()) {
            for tensor in call.operands().filter_map(|(_, tensor)| tensor.dense()) {
                let slot = self.see(tensor);
                slot.content = Content::Volatile;
                slot.forget_content();
                if let Some(held) = Held::newest(tensor.storage_id()) {
                    unobserved(|| held.outlive_write(None, &slot.watch))?;
                }
            }
        }
        for tensor in call.results().filter_map(RawTensor::dense) {
            if operands_on(call, tensor.storage_id()) == 0 {
                self.slots.add_result(tensor);
            }
        }
        Ok(())
    }

    /// Accepts the version bumps of the last operator's writes.
    pub(super) fn settle(&mut self) {
        while let Some((id, held)) = self.unsettled.pop() {
            self.slot(id).watch.settle();
            held.inspect(|held| held.settle());
        }
    }
}

/// The dense tensors that a call writes to.
pub(crate) fn written<'a>(
    operator: &'a Operator,
    call: &'a Call<'_>,
) -> impl Iterator<Item = (Access, Dense<'a>)> {
    let operands = call
        .operands()
        .map(|(argument, tensor)| (operator.access(argument), tensor));
    operands
        .filter(|(access, _)| *access != Access::Read)
        .filter_map(|(access, tensor)| Some((access, tensor.dense()?)))
}

fn operands_on(call: &Call<'_>, storage: StorageId) -> usize {
    let tensors = call.operands().filter_map(|(_, tensor)| tensor.dense());
    tensors
        .filter(|tensor| tensor.storage_id() == storage)
        .count()
}
