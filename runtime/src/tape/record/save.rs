//! The tensors that autograd saves.

use tch_checkpoint_bridge::Dense;

use super::deposit::offer_input;
use super::operands::replayable_value;
use super::recorder::Recorder;
use super::slots::Content;
use crate::base::error::Result;
use crate::base::site::check::Check;
use crate::graph::{SavedId, SpanId, ValueId};
use crate::storage::tracked::Saver;
use crate::tape::add_on::{BeforeUnpack, Need};
use crate::tape::check::watcher::LiveValue;
use crate::tape::lasting::Tape;
use crate::tape::source::Source;

/// What autograd has to remember of a tensor that it has saved.
pub(crate) struct Save {
    pub(crate) span: SpanId,
    pub(crate) id: SavedId,
    pub(crate) saver: Saver,
    pub(crate) before_unpack: Vec<Box<dyn BeforeUnpack>>,
}

/// Lets a saved tensor stand for its value. If that cannot be replayed, the tensor's storage is held
/// as the plain run would hold it.
pub(crate) fn save(recorder: &mut Recorder, tape: &mut Tape, tensor: Dense<'_>) -> Result<Save> {
    offer_input(recorder, tape, tensor)?;
    let mut value = replayable_value(recorder, tape, tensor)?;
    let span = recorder.regions.innermost().span;
    if tape.graph.spans[span].saved.is_empty() {
        note_first_saved(recorder, tape);
    }
    let (open, storage) = (recorder.regions.innermost_mut(), tensor.storage());
    let slot = recorder.slots.get(storage.id());
    let saver = slot
        .tracked()
        .add_saver(storage.bytes(), &open.region.account);
    if value.is_some() && slot.tracked().held_for_savers().is_some() {
        value = None;
    }
    if let Some(value) = value {
        let saved = LiveValue {
            value,
            storage: &storage,
            version: &slot.version,
        };
        recorder
            .watcher
            .watch_saved(tape, &open.region, &mut open.path, saved)?;
        slot.saved.push(tape.graph.saved.next_idx());
    } else if let Some(owned) = slot.tracked().hold_for_savers(Some(&open.region.account))
        && !tensor.is_parameter()
    {
        recorder.note_held(tape, &owned, Need::Certain);
    }
    let mut before_unpack = Vec::new();
    for add_on in &mut tape.add_ons {
        before_unpack.extend(add_on.save(recorder.regions.innermost()));
    }
    Ok(Save {
        span,
        id: tape.graph.add_saved(span, value),
        saver,
        before_unpack,
    })
}

/// Autograd saves the innermost region's first tensor, which counts for the regions around it too.
fn note_first_saved(recorder: &mut Recorder, tape: &mut Tape) {
    for open in &mut recorder.regions.stack {
        let region = &mut open.region;
        region.site_in_step.note_saved();
        if region.check == Check::FullOnceSaved {
            region.check = Check::Full;
            region.site().checks.note_saved();
            tape.regions.insert(region.span, region.clone());
        }
    }
    if tape.live_graph.is_none() {
        tape.live_graph = Some(recorder.regions.innermost().step.add_graph());
    }
}

/// A gradient that is taken inside a region has got this tensor by replaying `value`. The operators
/// that read the tensor are recorded, so its storage must be known for that value.
pub(crate) fn adopt(
    recorder: &mut Recorder,
    tape: &mut Tape,
    tensor: Dense<'_>,
    value: ValueId,
) -> Result<()> {
    let region = recorder.regions.innermost();
    let slot = recorder.slots.see(tape, region, tensor);
    slot.tracked().mark_as_activation();
    if let Source::Replay(replayable) = &mut tape.sources[value] {
        replayable.version = Some(slot.version.clone());
    }
    tape.graph.retain(value);
    slot.assign(tape, Content::Value(value));
    let made = LiveValue {
        value,
        storage: &tensor.storage(),
        version: &slot.version,
    };
    recorder.watcher.watch_made(tape, region, made)
}
