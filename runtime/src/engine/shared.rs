//! A tape, shared by the tensors that autograd saved in it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::exposure::Exposure;
use crate::graph::SavedId;
use crate::record::tape::Tape;
use crate::replay::Replayer;
use crate::storage::account::Ledger;
use crate::storage::ranks::Entered;
use crate::storage::owned::OwnedStorage;

/// The tapes that may still replay, on all threads.
static UNSETTLED: Mutex<Vec<Weak<Forward>>> = Mutex::new(Vec::new());

pub(super) struct Forward {
    pub(super) ledger: Arc<Ledger>,
    pub(super) state: Mutex<State>,
    /// Apart from the tape, since it waits for other ranks.
    pub(super) entered: Mutex<Entered>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) tape: Tape,
    pub(super) replayer: Replayer,
    /// The backward pass that last came here, until it ends.
    pub(super) backward: Option<i64>,
    /// What it would cost to go on replaying after the weights are written.
    pub(super) exposure: Option<Exposure>,
    /// The saved tensors that were replayed ahead of backward, so that nothing is held for them.
    pub(super) settled: FxHashMap<SavedId, Arc<OwnedStorage>>,
}

impl Forward {
    pub(super) fn new(ledger: Arc<Ledger>) -> Arc<Self> {
        let (state, entered) = Default::default();
        let forward = Arc::new(Self {
            ledger,
            state,
            entered,
        });
        let unsettled = &mut *UNSETTLED.lock();
        // Only when the list is about to grow, so that many live tapes take no quadratic time.
        if unsettled.len() == unsettled.capacity() {
            unsettled.retain(|other| other.strong_count() > 0);
        }
        unsettled.push(Arc::downgrade(&forward));
        forward
    }

    pub(super) fn unsettled() -> Vec<Arc<Self>> {
        UNSETTLED.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// It holds nothing for a replay any more.
    pub(super) fn note_settled(&self) {
        let is_another = |other: &Weak<Self>| !std::ptr::eq(other.as_ptr(), self);
        UNSETTLED.lock().retain(is_another);
    }

    /// Ends recording for a backward pass, unless that runs inside one of the tape's regions.
    pub(super) fn begin_backward(&self, tape: &mut Tape) {
        if !tape.is_recording() {
            tape.close(|| self.ledger.begin_backward());
        }
    }
}
