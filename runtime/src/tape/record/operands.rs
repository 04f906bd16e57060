//! Finds the value of a tensor that a region reads, and holds the tensor if there is no other way.

use tch_checkpoint_bridge::Dense;

use super::factory::{FirstUse, touch};
use super::recorder::Recorder;
use super::slots::Content;
use crate::base::error::Result;
use crate::graph::ValueId;
use crate::graph::placement::{Crossing, crossing};
use crate::tape::add_on::Need;
use crate::tape::check::watcher::LiveValue;
use crate::tape::lasting::Tape;
use crate::tape::source::Source;

/// The value of a tensor that is about to be used, if backward can get that without holding it.
pub(super) fn replayable_value(
    recorder: &mut Recorder,
    tape: &mut Tape,
    tensor: Dense<'_>,
) -> Result<Option<ValueId>> {
    let mut slot = recorder
        .slots
        .see(tape, recorder.regions.innermost(), tensor);
    slot.tracked().verify_before_reading(tensor)?;
    slot.refresh(tape);
    if matches!(slot.content, Content::Untouched(_)) {
        touch(recorder, tape, tensor, FirstUse::Read)?;
        slot = recorder.slots.get(tensor.storage_id());
    }
    let Content::Value(value) = slot.content else {
        // A write may have given the tensor a history since its storage was first seen.
        if tensor.has_history() {
            slot.tracked().mark_as_activation();
        }
        return Ok(None);
    };

    let (reader, made) = (recorder.regions.innermost(), &tape.graph.values[value]);
    let is_available = match &tape.sources[value] {
        Source::Held(_) => false,
        Source::Deposited(deposited) => tape.graph.spans.contains(deposited.scope, reader.span),
        _ => true,
    };
    if !is_available {
        return Ok(None);
    }
    let storage = tensor.storage();
    let was_resized = made.bytes != storage.bytes();
    if was_resized {
        return Ok(None);
    }
    if made.span != reader.span && made.producer.is_some() {
        match crossing(&tape.graph.spans, made.span, reader.span, &reader.policy) {
            Crossing::Hold => return Ok(None),
            Crossing::Replay(scope) => tape.graph.add_import(scope, value, reader.span),
        }
    }
    if tape.graph.values[value].saved_count > 0 {
        let saved = LiveValue {
            value,
            storage: &storage,
            version: &slot.version,
        };
        recorder.watcher.watch_again(tape, reader, saved);
    }
    Ok(Some(value))
}

/// The value of an operand. If backward cannot get it in another way, it is held from now on.
pub(super) fn read(recorder: &mut Recorder, tape: &mut Tape, tensor: Dense<'_>) -> Result<ValueId> {
    if let Some(value) = replayable_value(recorder, tape, tensor)? {
        return Ok(value);
    }
    let slot = recorder.slots.get(tensor.storage_id());
    if let Content::Value(value) = slot.content
        && tape.sources[value].is_held()
    {
        return Ok(value);
    }
    let (region, storage) = (recorder.regions.innermost(), tensor.storage());
    let (held, owned) = slot.tracked().hold(&storage, &region.account);
    let value = tape.add_value(region.span, Source::Held(held), storage.bytes());
    slot.assign(tape, Content::Value(value));
    region.step.census.see_input(tensor);
    // A parameter stays with the model, and a checksum of every weight would take too long.
    if !tensor.is_parameter() {
        recorder
            .watcher
            .watch_held(region, &storage, slot.tracked())?;
        recorder.note_held(tape, &owned, Need::Uncertain);
    }
    Ok(value)
}
