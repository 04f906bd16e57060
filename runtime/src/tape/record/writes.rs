//! Follows what operators write, whether they go on the tape or not.

use smallvec::SmallVec;
use tch::Kind;
use tch_checkpoint_bridge::{Call, Dense, RawTensor, Storage, StorageId};

use super::factory::{FirstUse, touch};
use super::operands::replayable_value;
use super::recorder::Recorder;
use super::slots::Content;
use crate::base::error::Result;
use crate::op::{Access, Operator};
use crate::storage::tracked::TrackedStorage;
use crate::storage::writes::{dense_operands, protect, written};
use crate::tape::add_on::Need;
use crate::tape::lasting::Tape;
use crate::tape::source::Source;

/// Following more saved tensors than this through each write would take quadratic time. One operator
/// saves a few, and only a buffer that is filled in a loop gets this many.
const MOST_SAVED_TO_FOLLOW: usize = 16;

/// A storage that an operator is about to write to.
pub(super) struct Write {
    pub(super) storage: Storage,
    /// The storage's size before the write.
    pub(super) bytes: usize,
    /// The type of its numbers, unless they are integers.
    pub(super) kind: Option<Kind>,
    pub(super) start: Start,
}
pub(super) type Writes = SmallVec<[Write; 2]>;

/// The bytes from which a write starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// None of them matter. The write sets every byte of a storage that a region made, and reads none.
    Blank,
    /// Replay makes them again, and then repeats the write.
    Replayed,
    /// They are held. If the operator is replayed, it writes to a copy that is then thrown away.
    Held,
}

/// The storages that a call writes to, each once.
pub(super) fn find_writes(
    recorder: &mut Recorder,
    tape: &mut Tape,
    operator: &Operator,
    call: &Call<'_>,
) -> Result<Writes> {
    let mut writes = Writes::new();
    for (access, tensor) in written(operator, call) {
        let storage = tensor.storage();
        if writes
            .iter()
            .any(|write| write.storage.id() == storage.id())
        {
            continue;
        }
        let slot = recorder.see(tape, tensor);
        if slot.saved.len() > MOST_SAVED_TO_FOLLOW {
            slot.tracked().hold_for_savers(None);
            slot.saved.clear();
        }
        let is_blank = slot.maker.is_some()
            && matches!(access, Access::Fill | Access::Out)
            && tensor.layout().covers(storage.bytes())
            && count_operands_on(call, storage.id()) == 1;
        let start = if is_blank {
            Start::Blank
        } else {
            start_of_partial_write(recorder, tape, tensor, access)?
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

fn start_of_partial_write(
    recorder: &mut Recorder,
    tape: &mut Tape,
    tensor: Dense<'_>,
    access: Access,
) -> Result<Start> {
    let first_use = match access {
        Access::Update | Access::Reshape => FirstUse::Read,
        _ => FirstUse::FillPiece,
    };
    touch(recorder, tape, tensor, first_use)?;
    let Some(value) = replayable_value(recorder, tape, tensor)? else {
        return Ok(Start::Held);
    };
    // An input may have been saved before the region, and such a tensor cannot follow a replay.
    match tape.sources[value] {
        Source::Deposited(_) => Ok(Start::Held),
        _ => Ok(Start::Replayed),
    }
}

/// Lets the holders of what a call writes keep the old bytes. `recorded` is the call's writes if the
/// call goes on the tape, and is empty otherwise.
pub(super) fn protect_holders(
    recorder: &mut Recorder,
    tape: &mut Tape,
    operator: &Operator,
    call: &Call<'_>,
    recorded: &[Write],
) -> Result<()> {
    let is_replayed = |id| {
        let mut writes = recorded.iter();
        writes.any(|write| write.storage.id() == id && write.start != Start::Held)
    };
    for copy in protect(operator, call, is_replayed)? {
        recorder.note_held(tape, &copy, Need::Uncertain);
    }
    Ok(())
}

/// Notes the effects of a call that has run and will not be replayed.
pub(crate) fn note_skipped(
    recorder: &mut Recorder,
    tape: &mut Tape,
    operator: &Operator,
    call: &Call<'_>,
) -> Result<()> {
    let region = recorder.regions.innermost();
    for (access, tensor) in written(operator, call) {
        if access != Access::Reshape
            && let Some(tracked) = TrackedStorage::find(tensor.storage_id())
        {
            tracked.hold_for_savers(None);
            recorder.slots.see(tape, region, tensor);
            recorder
                .watcher
                .watch_held(region, &tensor.storage(), &tracked)?;
        }
    }
    // A sparse tensor can share the storage of the dense one that it was made from.
    if call.results().any(|tensor| tensor.dense().is_none()) {
        for tensor in dense_operands(call) {
            let slot = recorder.slots.see(tape, region, tensor);
            slot.tracked().before_write(|| None)?;
            slot.tracked().hold_for_savers(None);
            slot.assign(tape, Content::Volatile);
        }
    }
    for tensor in call.results().filter_map(RawTensor::dense) {
        if count_operands_on(call, tensor.storage_id()) == 0 {
            recorder.slots.add_result(region.span, tensor);
        }
    }
    Ok(())
}

fn count_operands_on(call: &Call<'_>, storage: StorageId) -> usize {
    let operands = dense_operands(call);
    operands
        .filter(|tensor| tensor.storage_id() == storage)
        .count()
}
