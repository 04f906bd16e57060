//! Follows each backward pass, to free what it replayed and to end its step.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tch_checkpoint_bridge::{
    self as bridge, PooledStep, benchmarks_convolutions, current_backward_id,
};

use super::context::{self, Activity, Guard, activity, with_context};
use super::forward::{Forward, State};
use super::settle;
use crate::storage::account::Ledger;
use crate::storage::usage::Stage;

/// Gets the calling thread's ledger, the ledgers that backward reached, and whether it succeeded.
pub(crate) type StepEnd = fn(&Arc<Ledger>, &[Arc<Ledger>], bool);

/// What one backward pass has reached.
#[derive(Default)]
struct Progress {
    id: i64,
    forwards: Vec<Weak<Forward>>,
    ledgers: Vec<Arc<Ledger>>,
    /// Forward's own may have ended already, or belong to another thread.
    _pooled: Option<PooledStep>,
}

static UNDER_WAY: Mutex<Vec<Progress>> = Mutex::new(Vec::new());

/// Backward has asked for one of a tape's saved tensors.
pub(super) fn reach(forward: &Arc<Forward>, state: &mut State) {
    let id = current_backward_id();
    if state.backward.replace(id) != Some(id) {
        forward.begin_backward(&mut state.tape);
        if !state.tape.is_recording() {
            forward.ledger.read_usage(0, Stage::Outside);
        }
        note(&forward.ledger, Some(forward));
    }
}

/// Backward has come to a part of a step that has no tape.
pub(crate) fn reach_ledger(ledger: &Arc<Ledger>) {
    ledger.begin_backward();
    note(ledger, None);
}

fn note(ledger: &Arc<Ledger>, forward: Option<&Arc<Forward>>) {
    let id = current_backward_id();
    let under_way = &mut *UNDER_WAY.lock();
    let known = under_way.iter().position(|progress| progress.id == id);
    let index = known.unwrap_or_else(|| {
        under_way.push(Progress {
            id,
            _pooled: Some(PooledStep::begin()),
            ..Progress::default()
        });
        under_way.len() - 1
    });
    let progress = &mut under_way[index];
    progress.forwards.extend(forward.map(Arc::downgrade));
    if !(progress.ledgers.iter()).any(|known| Arc::ptr_eq(known, ledger)) {
        progress.ledgers.push(ledger.clone());
    }
}

/// One call of `backward` or `run_backward`, on the thread that made it.
pub(super) struct Backward {
    /// The thread's step, unless the pass is part of a region or of another pass.
    step: Option<(Arc<Ledger>, StepEnd)>,
    stays_on_thread: bool,
    pause: Option<Guard>,
}

impl Backward {
    pub(super) fn begin(creates_graph: bool, on_step_end: StepEnd) -> Self {
        let activity = activity();
        let is_outermost = activity.is_none() && current_backward_id() < 0;
        let step = is_outermost.then(|| {
            let ledger = context::ledger();
            if let Some(forward) = with_context(|context| context.forward.upgrade()).flatten()
                && Arc::ptr_eq(&forward.ledger, &ledger)
            {
                forward.begin_backward(&mut forward.state.lock().tape);
            }
            ledger.begin_backward();
            (ledger, on_step_end)
        });
        // A gradient with a graph is more of the region's operators, and only this thread records.
        let is_recorded = creates_graph && matches!(activity, Some(Activity::Recording(_)));
        // Only this thread's cache has the algorithms that cuDNN picked in forward.
        let has_convolved = with_context(|context| context.has_convolved).unwrap_or(false);
        // Ranks must make their collective calls in one order, each on its own thread.
        let is_a_rank = with_context(|context| context.ranks.is_some()).unwrap_or(false);
        Self {
            step,
            stays_on_thread: is_recorded || is_a_rank || has_convolved && benchmarks_convolutions(),
            pause: (!is_recorded).then(|| context::begin(Activity::Paused)),
        }
    }
}

impl bridge::Backward for Backward {
    fn stays_on_thread(&self) -> bool {
        self.stays_on_thread
    }

    fn end(self: Box<Self>, id: i64, succeeded: bool) -> bridge::Result<()> {
        drop(self.pause);
        let progress = (UNDER_WAY
            .lock()
            .extract_if(.., |progress| progress.id == id))
        .next();
        let Progress {
            forwards, ledgers, ..
        } = progress.unwrap_or_default();
        for forward in forwards.iter().filter_map(Weak::upgrade) {
            forward.entered.lock().end();
            let state = &mut *forward.state.lock();
            state.replayer.end(&mut state.tape);
            state.backward = None;
            settle::after_backward(&forward, state);
        }
        let Some((own, on_step_end)) = self.step else {
            return Ok(());
        };
        let mut verdict = Ok(());
        for ledger in ledgers.iter().filter(|_| succeeded) {
            verdict = verdict.and_then(|()| ledger.report_verdicts());
        }
        on_step_end(&own, &ledgers, succeeded && verdict.is_ok());
        with_context(|context| context.observe_if_busy());
        verdict
    }
}
