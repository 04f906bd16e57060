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
use super::shared::{SharedTape, TapeState};
use crate::base::error::Result;
use crate::graph::ValueId;
use crate::op::{Access, Operator};
use crate::storage::owned::OwnedStorage;
use crate::storage::tracked::TrackedStorage;
use crate::storage::writes::written;
use crate::tape::{SavedAt, Source, Tape, Unpacking};

/// Settles the tapes for which a call outside any region would copy too much.
pub(super) fn before_write(operator: &Operator, call: &Call<'_>) {
    for (access, tensor) in written(operator, call) {
        let Some(tracked) = TrackedStorage::find(tensor.storage_id()) else {
            continue;
        };
        // A smaller write, as to one row of a cache, takes a patch and no copy.
        let takes_a_copy = matches!(access, Access::Update | Access::Fill | Access::Out)
            && 2 * tensor.layout().bytes() >= tensor.storage().bytes();
        if !takes_a_copy || tracked.is_activation() || !tracked.is_held() {
            continue;
        }
        for shared in SharedTape::all_unsettled() {
            // A tape that is locked is recording or replaying, perhaps on this very thread.
            if let Some(mut state) = shared.state.try_lock() {
                settle_if_exposed(&shared, &mut state, Some(&tracked));
            }
        }
    }
}

/// Settles a tape that has copies already, if backward has left too little of it to justify them.
pub(super) fn after_backward(shared: &SharedTape, state: &mut TapeState) {
    if state.exposure.as_ref().is_some_and(Exposure::has_copies) {
        settle_if_exposed(shared, state, None);
    }
}

fn settle_if_exposed(shared: &SharedTape, state: &mut TapeState, written: Option<&TrackedStorage>) {
    if state.is_in_region() || state.backward.is_some() {
        return;
    }
    let (tape, is_in_forward) = (&state.tape, state.recorder.is_some());
    state
        .exposure
        .take_if(|known| known.is_outdated(tape, is_in_forward));
    let exposure = state.exposure.get_or_insert_with(|| Exposure::of(tape));
    if let Some(written) = written {
        exposure.count_copy(written);
    }
    if !exposure.exceeds_plain() {
        return;
    }
    // If the replay fails, the copies are made after all, and a backward meets the same error.
    unobserved(|| settle(state)).ok();
    state.replayer.end(&mut state.tape, false);
    state.exposure = None;
    shared.note_settled();
}

fn settle(state: &mut TapeState) -> Result<()> {
    // An add-on has promised such a value only for backward.
    let is_deposited = |source: &Source| matches!(source, Source::Deposited(_));
    if state.tape.sources.iter().any(is_deposited) {
        return Ok(());
    }
    state.end_forward();
    let (tape, replayer) = (&mut state.tape, &mut state.replayer);
    let mut replayed = FxHashMap::<ValueId, Arc<OwnedStorage>>::default();
    for saved in saved_from_last_to_first(tape) {
        let Some(value) = tape.graph.saved[saved.id] else {
            continue;
        };
        if !hold_if_alive(tape, value) {
            let unpacking = Unpacking {
                saved,
                device: Device::CPU,
                needs_value: true,
                is_inside_region: false,
            };
            if !replayed.contains_key(&value)
                && let Some(storage) = replayer.unpack(tape, unpacking)?
            {
                let account = &tape.regions[&saved.span].account;
                replayed.insert(value, OwnedStorage::held(storage, account));
            }
            if let Some(owned) = replayed.get(&value) {
                state.settled.insert(saved.id, owned.clone());
            }
        }
        replayer.drop_saved(tape, saved.id);
    }
    Ok(())
}

/// The saved tensors that stand for a replay, in the order in which backward would ask for them.
fn saved_from_last_to_first(tape: &Tape) -> Vec<SavedAt> {
    let mut all = Vec::new();
    for &span in tape.regions.keys() {
        for &id in &tape.graph.spans[span].saved {
            if tape.graph.saved[id].is_some() {
                all.push(SavedAt { span, id });
            }
        }
    }
    all.sort_unstable_by_key(|saved| std::cmp::Reverse(saved.id));
    all
}

/// Gives a value's saved tensors its storage, as the plain run does, if something still owns that.
fn hold_if_alive(tape: &Tape, value: ValueId) -> bool {
    let Some(version) = tape.sources[value].live_version() else {
        return false;
    };
    version.tracked.held_for_savers().is_some()
        || (version.is_current() && version.tracked.hold_for_savers(None).is_some())
}
