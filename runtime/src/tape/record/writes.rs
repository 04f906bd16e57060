//! Follows what operators write, whether they go on the tape or not.

use smallvec::SmallVec;
use tch::Kind;
use tch_checkpoint_bridge::{Call, RawTensor, Storage, StorageId};

use super::slots::Content;
use super::tape::{Source, Tape};
use crate::base::error::Result;
use crate::op::{Access, Operator};
use crate::storage::tracked::TrackedStorage;
use crate::storage::traffic::Need;
use crate::storage::writes::{protect, written};

/// Following more saved tensors than this through each write would take quadratic time.
const MOST_SAVED_TO_FOLLOW: usize = 16;

/// A storage that an operator is about to write to.
pub(super) struct Write {
    pub(super) storage: Storage,
    pub(super) bytes: usize,
    /// The type of its numbers, unless they are integers.
    pub(super) kind: Option<Kind>,
    pub(super) start: Start,
}
pub(super) type Writes = SmallVec<[Write; 2]>;

/// The bytes that a write starts from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// None matter: it sets every byte of a storage that the region made, and reads none.
    Blank,
    Rebuilt,
    /// Replay makes the write again on a copy, and throws that away.
    Held,
}

impl Tape {
    pub(super) fn find_writes(&mut self, operator: &Operator, call: &Call<'_>) -> Result<Writes> {
        let mut writes = Writes::new();
        for (access, tensor) in written(operator, call) {
            let storage = tensor.storage();
            if (writes.iter()).any(|write| write.storage.id() == storage.id()) {
                continue;
            }
            let slot = self.see(tensor);
            let is_followed = slot.saved.len() <= MOST_SAVED_TO_FOLLOW;
            let is_blank = slot.maker.is_some()
                && matches!(access, Access::Fill | Access::Out)
                && tensor.layout().covers(storage.bytes())
                && operands_on(call, storage.id()) == 1;
            if !is_followed {
                slot.moment.buffer.hold_for_savers(None);
                slot.saved.clear();
            }
            let start = if is_blank {
                Start::Blank
            } else {
                self.touch(
                    tensor,
                    access != Access::Update && access != Access::Reshape,
                )?;
                // Tensors that were saved on an input before the region cannot follow a replay.
                self.rebuilt(tensor)?
                    .filter(|value| !matches!(self.sources[*value], Source::Split(_)))
                    .map_or(Start::Held, |_| Start::Rebuilt)
            };
            writes.push(Write {
                bytes: storage.bytes(),
                kind: tensor.layout().float_kind(),
                storage,
                start,
            });
        }
        Ok(writes)
    }

    /// Lets the holders of what a call writes keep the old bytes. Replay will repeat `replayed`.
    pub(super) fn protect(
        &mut self,
        operator: &Operator,
        call: &Call<'_>,
        replayed: &[Write],
    ) -> Result<()> {
        let is_replayed = |id| {
            (replayed.iter()).any(|write| write.storage.id() == id && write.start != Start::Held)
        };
        for copy in protect(operator, call, is_replayed)? {
            self.add_traffic(&copy, Need::Uncertain);
        }
        Ok(())
    }

    /// Notes the effects of a call that has run and will not be replayed.
    pub(crate) fn skip(&mut self, operator: &Operator, call: &Call<'_>) -> Result<()> {
        for (access, tensor) in written(operator, call) {
            if let Some(buffer) =
                TrackedStorage::find(tensor.storage_id()).filter(|_| access != Access::Reshape)
            {
                buffer.hold_for_savers(None);
                self.see(tensor);
                self.watch_held(&buffer, &tensor.storage())?;
            }
        }
        // A sparse tensor can share the storage of the dense one that it was made from.
        if call.results().any(|tensor| tensor.dense().is_none()) {
            for tensor in call.operands().filter_map(|(_, tensor)| tensor.dense()) {
                let buffer = self.see(tensor).moment.buffer.clone();
                buffer.before_write(|| None)?;
                buffer.hold_for_savers(None);
                self.assign(tensor.storage_id(), Content::Volatile);
            }
        }
        for tensor in call.results().filter_map(RawTensor::dense) {
            if operands_on(call, tensor.storage_id()) == 0 {
                self.see_result(tensor);
            }
        }
        Ok(())
    }
}

fn operands_on(call: &Call<'_>, storage: StorageId) -> usize {
    let tensors = call.operands().filter_map(|(_, tensor)| tensor.dense());
    tensors
        .filter(|tensor| tensor.storage_id() == storage)
        .count()
}
