//! A tape with its recorder and its replayer, behind one lock.
//!
//! The tensors that autograd saved on the tape own it. A thread has only a weak handle, so a forward
//! that is dropped leaves nothing behind.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::exposure::Exposure;
use crate::base::lock::{LeafLock, Lock, TAPE};
use crate::graph::SavedId;
use crate::step::Step;
use crate::storage::owned::OwnedStorage;
use crate::tape::{Recorder, Region, Replayer, Tape, record};

/// A tape with more saved tensors than this, which is several layers' worth, takes no further region
/// once autograd has dropped most of them. Forwards without backward would grow it for ever.
const FEW_SAVED: usize = 256;

/// The tapes that may still replay, on all threads.
static UNSETTLED: LeafLock<Vec<Weak<SharedTape>>> = LeafLock::new(Vec::new());

pub(super) struct SharedTape {
    pub(super) step: Arc<Step>,
    pub(super) state: Lock<TapeState, TAPE>,
}

#[derive(Default)]
pub(super) struct TapeState {
    pub(super) tape: Tape,
    /// There is none once forward has ended.
    pub(super) recorder: Option<Recorder>,
    pub(super) replayer: Replayer,
    /// The add-ons that have joined the tape, by their index in the setup.
    pub(super) joined_add_ons: Vec<usize>,
    /// The id of the backward pass that last came here, until that pass ends.
    pub(super) backward: Option<i64>,
    /// What it would cost to go on replaying after the weights are written.
    pub(super) exposure: Option<Exposure>,
    /// The saved tensors that were replayed ahead of backward, so that nothing is held for them.
    pub(super) settled: FxHashMap<SavedId, Arc<OwnedStorage>>,
}

impl SharedTape {
    pub(super) fn new(step: Arc<Step>) -> Arc<Self> {
        let state = TapeState {
            recorder: Some(Recorder::default()),
            ..TapeState::default()
        };
        let shared = Arc::new(Self {
            step,
            state: Lock::new(state),
        });
        let mut unsettled = UNSETTLED.lock();
        // Only when the list is about to grow, so that many live tapes take no quadratic time.
        if unsettled.len() == unsettled.capacity() {
            unsettled.retain(|other| other.strong_count() > 0);
        }
        unsettled.push(Arc::downgrade(&shared));
        shared
    }

    pub(super) fn all_unsettled() -> Vec<Arc<Self>> {
        UNSETTLED.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The tape holds nothing for a replay any more.
    pub(super) fn note_settled(&self) {
        let is_another = |other: &Weak<Self>| !std::ptr::eq(other.as_ptr(), self);
        UNSETTLED.lock().retain(is_another);
    }
}

impl TapeState {
    /// The innermost open region, if the tape is being recorded at this moment.
    pub(super) fn open_region(&self) -> Option<&Region> {
        self.recorder.as_ref()?.region()
    }

    pub(super) fn is_in_region(&self) -> bool {
        self.open_region().is_some()
    }

    /// The file and line of the innermost open region, for an error.
    pub(super) fn place(&self) -> &'static str {
        self.open_region().map_or("", |region| &region.site().place)
    }

    /// The recorder and its tape, for a thread that is recording here.
    pub(super) fn recording(&mut self) -> (&mut Recorder, &mut Tape) {
        let recorder = self.recorder.as_mut();
        (
            recorder.expect("forward does not end in a region"),
            &mut self.tape,
        )
    }

    pub(super) fn takes_more_regions(&self) -> bool {
        let is_mostly_dropped =
            2 * self.tape.dropped_saved > self.tape.graph.saved.len() + FEW_SAVED;
        self.recorder.is_some() && !is_mostly_dropped
    }

    /// Ends recording with no backward in sight.
    pub(super) fn end_forward(&mut self) {
        if let Some(recorder) = self.recorder.take() {
            record::end_forward(recorder, &mut self.tape, || ());
        }
    }

    /// Ends recording for a backward pass of `step`, unless that pass runs inside one of the regions.
    pub(super) fn begin_backward(&mut self, step: &Step) {
        if self.is_in_region() {
            return;
        }
        match self.recorder.take() {
            Some(recorder) => {
                record::end_forward(recorder, &mut self.tape, || step.begin_backward())
            }
            None => step.begin_backward(),
        }
    }
}
