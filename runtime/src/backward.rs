//! Follows each backward pass, to free what it replayed and to end its step.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tch_checkpoint_bridge::{self as bridge, current_backward_id};

use crate::step::{self, Step};
use crate::tape::Tape;
use crate::thread::{self, Activity, Pause};

/// What one backward pass has reached.
struct Progress {
    id: i64,
    tapes: Vec<(u64, Weak<Tape>)>,
    steps: Vec<Arc<Step>>,
}

static UNDER_WAY: Mutex<Vec<Progress>> = Mutex::new(Vec::new());

/// Backward has asked for one of the tape's saved tensors.
pub(crate) fn reach(tape: &Arc<Tape>) {
    thread_local!(static LAST: Cell<(i64, u64)> = const { Cell::new((-1, 0)) });
    let place = (current_backward_id(), tape.number);
    if LAST.replace(place) == place {
        return;
    }
    // Autograd goes from the newest node to the oldest, so it has finished with later tapes.
    let is_later = |(number, _): &mut (u64, _)| *number > tape.number;
    end_passes(with_progress(&tape.account.step, |progress| {
        progress.tapes.extract_if(.., is_later).collect()
    }));
    enrol(tape);
    tape.account.step.offloads.prefetch(tape.number);
}

/// The tape is about to replay something that must not outlive this backward pass.
pub(crate) fn enrol(tape: &Arc<Tape>) {
    with_progress(&tape.account.step, |progress| {
        if progress
            .tapes
            .iter()
            .all(|(number, _)| *number != tape.number)
        {
            progress.tapes.push((tape.number, Arc::downgrade(tape)));
        }
    });
}

/// Backward has come to a part of the step that has no tape.
pub(crate) fn reach_step(step: &Arc<Step>) {
    with_progress(step, |_| ());
}

fn with_progress<T>(step: &Arc<Step>, action: impl FnOnce(&mut Progress) -> T) -> T {
    let id = current_backward_id();
    let mut under_way = UNDER_WAY.lock();
    let index = under_way
        .iter()
        .position(|progress| progress.id == id)
        .unwrap_or_else(|| {
            under_way.push(Progress {
                id,
                tapes: Vec::new(),
                steps: Vec::new(),
            });
            under_way.len() - 1
        });
    let progress = &mut under_way[index];
    if progress.steps.iter().all(|known| known.id != step.id) {
        progress.steps.push(step.clone());
    }
    action(progress)
}

fn end_passes(tapes: Vec<(u64, Weak<Tape>)>) {
    tapes
        .iter()
        .filter_map(|(_, tape)| tape.upgrade())
        .for_each(|tape| tape.end_pass());
}

/// One call of `backward` or `run_backward`, on the thread that made it.
pub(crate) struct Backward {
    /// A gradient taken inside a region is not recorded; a new tape begins after it.
    pause: Pause,
}

impl Backward {
    pub(crate) fn begin() -> Self {
        Self {
            pause: thread::pause(Activity::Idle),
        }
    }
}

impl bridge::Backward for Backward {
    fn end(self: Box<Self>, id: i64, succeeded: bool) -> bridge::Result<()> {
        let progress = UNDER_WAY
            .lock()
            .extract_if(.., |progress| progress.id == id)
            .next();
        let (tapes, steps) = progress
            .map(|progress| (progress.tapes, progress.steps))
            .unwrap_or_default();
        end_passes(tapes);
        steps.iter().for_each(|step| step.offloads.end_pass());
        let is_nested = self.pause.is_inside_region() || current_backward_id() >= 0;
        if !is_nested {
            step::end(steps, succeeded);
        }
        Ok(())
    }
}
