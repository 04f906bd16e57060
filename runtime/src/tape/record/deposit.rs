//! Lets add-ons take over a region's inputs, before the tape holds them.

use tch_checkpoint_bridge::Dense;

use super::recorder::Recorder;
use super::slots::Content;
use crate::base::error::Result;
use crate::tape::add_on::{Input, Need};
use crate::tape::lasting::Tape;
use crate::tape::source::{Deposited, Source};

/// Asks each add-on whether it wants a tensor that the innermost region reads or saves.
pub(super) fn offer_input(
    recorder: &mut Recorder,
    tape: &mut Tape,
    tensor: Dense<'_>,
) -> Result<()> {
    for index in 0..tape.add_ons.len() {
        let input = Input {
            tensor,
            maker: recorder.slots.maker_of(tensor.storage_id()),
            spans: &tape.graph.spans,
        };
        if tape.add_ons[index].wants_input(recorder.regions.innermost(), &input) {
            deposit(recorder, tape, index, tensor)?;
        }
    }
    Ok(())
}

/// Lets the add-ons take over a tensor of the innermost region, wherever that came from.
pub(crate) fn offer_to_add_ons(
    recorder: &mut Recorder,
    tape: &mut Tape,
    tensor: Dense<'_>,
) -> Result<()> {
    for index in 0..tape.add_ons.len() {
        deposit(recorder, tape, index, tensor)?;
    }
    Ok(())
}

fn deposit(
    recorder: &mut Recorder,
    tape: &mut Tape,
    add_on: usize,
    tensor: Dense<'_>,
) -> Result<()> {
    let region = recorder.regions.innermost();
    let slot = recorder.slots.see(tape, region, tensor);
    slot.tracked().verify()?;
    slot.refresh(tape);
    let storage = tensor.storage();
    let Some(deposit) = tape.add_ons[add_on].take_over(region, &storage, &slot.version)? else {
        return Ok(());
    };
    if !matches!(slot.content, Content::Volatile) {
        let source = Source::Deposited(Deposited {
            scope: deposit.scope,
            bytes: deposit.bytes,
            version: slot.version.clone(),
        });
        let value = tape.add_value(region.span, source, storage.bytes());
        slot.assign(tape, Content::Value(value));
    }
    recorder
        .watcher
        .checksum(region, &storage, slot.tracked())?;
    recorder.note_held(tape, &deposit.remainder, Need::Certain);
    Ok(())
}
