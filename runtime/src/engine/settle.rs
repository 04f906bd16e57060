//! Gives up on replay where protecting it would take more memory than the plain run.
//!
//! Replay needs the weights as forward read them, so a write to a held weight copies it first.
//! Normally backward has freed the tape before the optimiser writes. But an output that the loss did
//! not use outlives backward, with the tensors that its own operators saved:
//!
//! ```text
//! let (hidden, pooled) = checkpoint(|| model(&x));
//! optimiser.backward_step(&loss(&hidden));    // `pooled` is still alive
//! ```
//!
//! To replay the pooler's one small tensor, the tape would have every weight of the model copied.
//! So before such a write, each tape weighs its copies against the saved values that the plain run
//! would hold. If the copies weigh more, the tape is *settled*: those values are replayed now, from
//! the weights as they still are, and are held as in the plain run. The tape then holds no weight.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{Call, Device, unobserved};

use super::exposure::Exposure;
use super::forward::{Forward, State};
use crate::base::error::Result;
use crate::op::{Access, Operator};
use crate::graph::{SavedId, SpanId, ValueId};
use crate::record::tape::{Source, Tape};
use crate::storage::tracked::TrackedStorage;
use crate::storage::owned::OwnedStorage;
use crate::storage::writes::written;

/// Settles the tapes for which a call outside any region would copy too much.
pub(super) fn before_write(operator: &Operator, call: &Call<'_>) {
    for (access, tensor) in written(operator, call) {
        let Some(buffer) = TrackedStorage::find(tensor.storage_id()) else {
            continue;
        };
        // A smaller write, as to one row of a cache, takes a patch and no copy.
        let takes_a_copy = matches!(access, Access::Update | Access::Fill | Access::Out)
            && 2 * tensor.layout().bytes() >= tensor.storage().bytes();
        if !takes_a_copy || !buffer.is_held() || buffer.is_activation() {
            continue;
        }
        for forward in Forward::unsettled() {
            // A tape that is locked is recording or replaying, perhaps on this very thread.
            if let Some(mut state) = forward.state.try_lock() {
                review(&forward, &mut state, Some(&buffer));
            }
        }
    }
}

/// Settles a tape that has copies already, if backward has left too little of it to justify them.
pub(super) fn after_backward(forward: &Forward, state: &mut State) {
    if state.exposure.as_ref().is_some_and(Exposure::has_copies) {
        review(forward, state, None);
    }
}

fn review(forward: &Forward, state: &mut State, written: Option<&Arc<TrackedStorage>>) {
    let tape = &state.tape;
    if tape.is_recording() || state.backward.is_some() {
        return;
    }
    state.exposure.take_if(|known| known.is_outdated(tape));
    let exposure = state.exposure.get_or_insert_with(|| Exposure::of(tape));
    if let Some(buffer) = written {
        exposure.count_copy(buffer.id(), buffer.is_trained);
    }
    if !exposure.exceeds_plain() {
        return;
    }
    // If the replay fails, the copies are made after all, and a backward meets the same error.
    unobserved(|| settle(state)).ok();
    state.replayer.end(&mut state.tape);
    state.exposure = None;
    forward.note_settled();
}

fn settle(state: &mut State) -> Result<()> {
    let State {
        tape,
        replayer,
        settled,
        ..
    } = state;
    // Gathering an input is a collective call, which the other ranks are not making now.
    if tape.sources.iter().any(|it| matches!(it, Source::Split(_))) {
        return Ok(());
    }
    tape.close(|| ());
    let mut replayed = FxHashMap::<ValueId, Arc<OwnedStorage>>::default();
    for (span, saved) in saved_from_last_to_first(tape) {
        let Some(value) = tape.graph.saved[saved] else {
            continue;
        };
        if !hold_if_alive(tape, value) {
            if !replayed.contains_key(&value)
                && let Some(storage) = replayer.unpack(tape, (span, saved), Device::CPU, true)?
            {
                replayed.insert(value, OwnedStorage::held(storage, &tape.regions[&span].account));
            }
            settled.extend(replayed.get(&value).map(|stored| (saved, stored.clone())));
        }
        replayer.drop_saved(tape, (span, saved));
    }
    Ok(())
}

/// The saved tensors that stand for a replay, in the order in which backward would ask for them.
fn saved_from_last_to_first(tape: &Tape) -> Vec<(SpanId, SavedId)> {
    let mut all = Vec::new();
    for span in tape.regions.keys() {
        for saved in &tape.graph.spans[*span].saved {
            if tape.graph.saved[*saved].is_some() {
                all.push((*span, *saved));
            }
        }
    }
    all.sort_unstable_by_key(|(_, saved)| std::cmp::Reverse(*saved));
    all
}

/// Gives a value's saved tensors its storage, as the plain run does, if something still owns that.
fn hold_if_alive(tape: &mut Tape, value: ValueId) -> bool {
    let moment = tape.replayable(value).and_then(|it| it.moment.as_ref());
    moment.is_some_and(|moment| {
        let buffer = &moment.buffer;
        buffer.held_for_savers().is_some()
            || (moment.is_current() && buffer.hold_for_savers(None).is_some())
    })
}
