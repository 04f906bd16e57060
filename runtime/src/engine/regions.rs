//! Opens regions on this thread's tape.

use std::sync::Arc;

use tch_checkpoint_bridge::{self as bridge, Dense};
use tch_checkpoint_policy::Policy;

use super::context::{Activity, activity, last_tape, with_context};
use super::guard::{Guard, begin};
use super::setup;
use super::shared::{SharedTape, TapeState};
use crate::graph::placement::{Part, inherit};
use crate::step::{RegionRequest, Step};
use crate::tape::record;

/// Begins recording a region.
pub(crate) fn open(mut request: RegionRequest) -> Guard {
    let shared = match activity() {
        Some(Activity::Intercepted(_)) => return Guard::default(),
        Some(Activity::Recording(shared)) => shared,
        Some(Activity::Paused) => SharedTape::new(request.step.clone()),
        None => tape_for_outermost_region(&request.step),
    };
    let mut state = shared.state.lock();
    if let Some(inherited) = inherited_in(&state, &request.policy) {
        request.policy = Arc::new(inherited);
    }
    for (index, add_on) in setup::get().add_ons.iter().enumerate() {
        if add_on.is_wanted_by(&request.policy) && !state.joined_add_ons.contains(&index) {
            state.joined_add_ons.push(index);
            state.tape.add_ons.push(add_on.join_tape());
        }
    }
    let mut budget = None;
    if let Some(option) = request.policy.budget {
        budget = with_context(|context| context.budgets.limit(option));
    }
    let (recorder, tape) = state.recording();
    record::begin_region(recorder, tape, request, budget);
    drop(state);
    begin(Activity::Recording(shared))
}

/// The thread's last tape if that goes on, and else a new one.
fn tape_for_outermost_region(step: &Arc<Step>) -> Arc<SharedTape> {
    if let Some(last) = last_tape() {
        let mut state = last.state.lock();
        if state.takes_more_regions() && Arc::ptr_eq(&last.step, step) {
            return last.clone();
        }
        state.end_forward();
    }
    let shared = SharedTape::new(step.clone());
    with_context(|context| context.last_tape = Arc::downgrade(&shared));
    shared
}

fn inherited_in(state: &TapeState, own: &Policy) -> Option<Policy> {
    inherit(&state.open_region()?.policy, own)
}

/// The policy that a region would have if it began now with its `own`.
pub(crate) fn inherited(own: &Policy) -> Policy {
    if let Some(Activity::Recording(shared)) = activity()
        && let Some(inherited) = inherited_in(&shared.state.lock(), own)
    {
        return inherited;
    }
    own.clone()
}

/// Whether `part` belongs to the same region as the last part that ended on this thread.
pub(crate) fn follows_last_part(part: Part, policy: &Arc<Policy>) -> bool {
    let last = with_context(|context| context.last_part.take()).flatten();
    last.is_some_and(|last| part.follows(last.part) && last.policy == *policy)
}

/// Goes on with the region that the last part left paused, unless that region has ended.
pub(crate) fn resume() -> Option<Guard> {
    let shared = match activity() {
        Some(Activity::Recording(shared)) => shared,
        Some(Activity::Paused | Activity::Intercepted(_)) => return None,
        None => last_tape()?,
    };
    let has_resumed = shared.state.lock().recorder.as_mut()?.resume_region();
    has_resumed.then(|| begin(Activity::Recording(shared)))
}

/// Lets the open region's add-ons take over a tensor. Outside a region it does nothing.
pub(crate) fn offer_to_add_ons(tensor: Dense<'_>) -> bridge::Result<()> {
    let Some(Activity::Recording(shared)) = activity() else {
        return Ok(());
    };
    let mut state = shared.state.lock();
    let (recorder, tape) = state.recording();
    record::offer_to_add_ons(recorder, tape, tensor).map_err(|error| error.at(state.place()))
}
