//! Follows each backward pass, to free what it replayed and to end its step.

use std::sync::{Arc, Weak};

use tch_checkpoint_bridge::{
    self as bridge, PooledStep, benchmarks_convolutions, current_backward_id,
};

use super::context::{Activity, activity, current_step, last_tape, with_context, witness};
use super::guard::{Guard, pause};
use super::shared::{SharedTape, TapeState};
use super::{settle, setup, step_end};
use crate::base::lock::LeafLock;
use crate::report::Stage;
use crate::step::Step;

/// What one backward pass has reached. Autograd's threads add to it, and the calling thread ends it.
struct Progress {
    backward_id: i64,
    tapes: Vec<Weak<SharedTape>>,
    steps: Vec<Arc<Step>>,
    /// The pass has its own claim on the CPU's pool, since forward's may belong to another thread.
    _pool: PooledStep,
}

static UNDER_WAY: LeafLock<Vec<Progress>> = LeafLock::new(Vec::new());

/// Backward has asked for one of a tape's saved tensors.
pub(super) fn reach_tape(shared: &Arc<SharedTape>, state: &mut TapeState) {
    let id = current_backward_id();
    if state.backward == Some(id) {
        return;
    }
    state.backward = Some(id);
    state.begin_backward(&shared.step);
    if !state.is_in_region() {
        shared.step.enter_stage(Stage::Outside, 0);
    }
    note_progress(&shared.step, Some(shared));
}

/// Backward has come to a part of a step that has no tape.
pub(crate) fn reach_step(step: &Arc<Step>) {
    step.begin_backward();
    note_progress(step, None);
}

fn note_progress(step: &Arc<Step>, tape: Option<&Arc<SharedTape>>) {
    let backward_id = current_backward_id();
    let mut under_way = UNDER_WAY.lock();
    let known = under_way
        .iter()
        .position(|progress| progress.backward_id == backward_id);
    let index = known.unwrap_or_else(|| {
        under_way.push(Progress {
            backward_id,
            tapes: Vec::new(),
            steps: Vec::new(),
            _pool: PooledStep::begin(),
        });
        under_way.len() - 1
    });
    let progress = &mut under_way[index];
    progress.tapes.extend(tape.map(Arc::downgrade));
    if !progress.steps.iter().any(|known| Arc::ptr_eq(known, step)) {
        progress.steps.push(step.clone());
    }
}

fn take_progress(backward_id: i64) -> Option<Progress> {
    let mut under_way = UNDER_WAY.lock();
    let index = under_way
        .iter()
        .position(|progress| progress.backward_id == backward_id)?;
    Some(under_way.remove(index))
}

/// One call of `backward` or `run_backward`, on the thread that made it.
pub(super) struct Backward {
    /// The thread's step, which this pass ends. There is none inside a region or another pass.
    own_step: Option<Arc<Step>>,
    stays_on_thread: bool,
    pause: Option<Guard>,
}

impl Backward {
    pub(super) fn begin(creates_graph: bool) -> Self {
        let activity = activity();
        let is_outermost = activity.is_none() && current_backward_id() < 0;
        let own_step = is_outermost.then(begin_backward_of_own_step);
        // A gradient with a graph is more of the region's operators, and only this thread records.
        let is_recorded = creates_graph && matches!(activity, Some(Activity::Recording(_)));
        // Only this thread's cache has the algorithms that cuDNN picked in forward.
        let has_convolved = with_context(|context| context.has_convolved).unwrap_or(false);
        let mut add_ons = setup::get().add_ons.iter();
        let stays_on_thread = is_recorded
            || witness().is_some()
            || (has_convolved && benchmarks_convolutions())
            || add_ons.any(|add_on| add_on.keeps_backward_on_thread());
        Self {
            own_step,
            stays_on_thread,
            pause: if is_recorded { None } else { Some(pause()) },
        }
    }
}

fn begin_backward_of_own_step() -> Arc<Step> {
    let step = current_step();
    if let Some(shared) = last_tape()
        && Arc::ptr_eq(&shared.step, &step)
    {
        shared.state.lock().begin_backward(&step);
    }
    step.begin_backward();
    step
}

impl bridge::Backward for Backward {
    fn stays_on_thread(&self) -> bool {
        self.stays_on_thread
    }

    fn end(self: Box<Self>, id: i64, succeeded: bool) -> bridge::Result<()> {
        drop(self.pause);
        let progress = take_progress(id);
        let (tapes, steps) = match &progress {
            Some(progress) => (&progress.tapes[..], &progress.steps[..]),
            None => (&[][..], &[][..]),
        };
        for shared in tapes.iter().filter_map(Weak::upgrade) {
            let state = &mut *shared.state.lock();
            let is_inside_region = state.is_in_region();
            state.replayer.end(&mut state.tape, is_inside_region);
            state.backward = None;
            settle::after_backward(&shared, state);
        }
        let Some(own_step) = self.own_step else {
            return Ok(());
        };
        let mut verdict = Ok(());
        if succeeded {
            verdict = steps
                .iter()
                .try_for_each(|step| step.verdicts.report(&step.ledger));
        }
        step_end::end_step(&own_step, steps, succeeded && verdict.is_ok());
        with_context(|context| context.update_observing());
        verdict
    }
}
