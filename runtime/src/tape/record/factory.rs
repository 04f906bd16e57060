//! Tensors that come from no other tensor's values, such as `zeros` and `empty`.
//!
//! Code fills them through raw pointers: `Tensor::from_slice` is `zeros` and then a copy. So such a
//! tensor is trusted to be what its factory made only after a look at its first use.

use std::sync::atomic::Ordering;

use tch_checkpoint_bridge::{Call, Dense, RawTensor, Storage, unobserved};

use super::recorder::Recorder;
use super::slots::{Content, Pattern, Untouched};
use crate::base::error::Result;
use crate::graph::ValueId;
use crate::tape::check::watcher::LiveValue;
use crate::tape::lasting::Tape;
use crate::tape::region::Region;
use crate::tape::source::Source;

/// A storage is compared in chunks of this size, which stay in the first-level cache.
const CHUNK_BYTES: usize = 16 << 10;

/// What happens to a tensor at its first use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FirstUse {
    Read,
    /// An operator writes a part of it.
    FillPiece,
}

/// What `zeros` or one of its kind has just made on the CPU, where a look costs no wait.
pub(super) fn constant(value: ValueId, tensor: Dense<'_>) -> Option<Untouched> {
    let mut pattern = Pattern::default();
    for element in pattern.chunks_mut(tensor.layout().item_size()) {
        tensor.storage().read(0, element).ok()?;
    }
    Some(Untouched::Constant(value, pattern))
}

/// Runs `empty` or one of its kind.
pub(super) fn record_empty(
    recorder: &mut Recorder,
    tape: &mut Tape,
    call: &mut Call<'_>,
) -> Result<()> {
    call.run();
    let region = recorder.regions.innermost();
    let Some(tensor) = call.results().find_map(RawTensor::dense) else {
        return Ok(());
    };
    let Some(slot) = recorder.slots.add_result(region.span, tensor) else {
        return Ok(());
    };
    // Most empty tensors are overwritten whole, so zeros would only cost time.
    let fills_in_pieces = region.site().hints.fills_in_pieces.load(Ordering::Relaxed);
    let (storage, mut untouched) = (tensor.storage(), Untouched::Empty);
    if (region.check.is_full() || fills_in_pieces) && storage.bytes() > 0 {
        storage.zero()?;
        let zeros = tape.add_value(
            region.span,
            Source::Zeros(storage.device()),
            storage.bytes(),
        );
        untouched = Untouched::Zeroed(zeros);
    }
    slot.assign(tape, Content::Untouched(untouched));
    Ok(())
}

/// If this is the first use of a factory's result, decides whether replay can make it again.
pub(super) fn touch(
    recorder: &mut Recorder,
    tape: &mut Tape,
    tensor: Dense<'_>,
    first_use: FirstUse,
) -> Result<()> {
    let region = recorder.regions.innermost();
    let slot = recorder.slots.see(tape, region, tensor);
    let Content::Untouched(untouched) = slot.content else {
        return Ok(());
    };
    if first_use == FirstUse::FillPiece && !matches!(untouched, Untouched::Constant(..)) {
        region
            .site()
            .hints
            .fills_in_pieces
            .store(true, Ordering::Relaxed);
    }
    let storage = tensor.storage();
    let value = match untouched {
        Untouched::Constant(value, pattern) if is_filled_with(&storage, pattern)? => value,
        Untouched::Zeroed(value)
            if first_use == FirstUse::FillPiece && is_zero(region, &storage)? =>
        {
            value
        }
        // An empty tensor that is read before any operator has filled it is a raw kernel's output.
        _ => {
            slot.assign(tape, Content::Unknown);
            return Ok(());
        }
    };
    slot.content = Content::Value(value);
    let made = LiveValue {
        value,
        storage: &storage,
        version: &slot.version,
    };
    recorder.watcher.watch_made(tape, region, made)
}

/// On an accelerator a look makes the host wait. So only a full check looks there, and a site whose
/// check finds anything is checked in full from then on.
fn is_zero(region: &Region, storage: &Storage) -> Result<bool> {
    if storage.device().is_cpu() {
        return is_filled_with(storage, Pattern::default());
    }
    if !region.check.is_full() {
        return Ok(true);
    }
    let is_zero = unobserved(|| -> Result<bool> {
        // A comparison would first make a tensor of the same size, for which there may be no room.
        Ok(storage.byte_view()?.f_max()?.f_int64_value(&[])? == 0)
    })?;
    if !is_zero {
        region.site().checks.note_unseen_write();
    }
    Ok(is_zero)
}

fn is_filled_with(storage: &Storage, pattern: Pattern) -> Result<bool> {
    let bytes = storage.bytes();
    let expected = pattern.repeat(bytes.min(CHUNK_BYTES).div_ceil(pattern.len()));
    let mut chunk = expected.clone();
    for offset in (0..bytes).step_by(CHUNK_BYTES) {
        let length = CHUNK_BYTES.min(bytes - offset);
        storage.read(offset, &mut chunk[..length])?;
        if chunk != expected {
            return Ok(false);
        }
    }
    Ok(true)
}
