//! A tape, shared by the tensors that autograd saved in it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::record::tape::Tape;
use crate::replay::Replayer;
use crate::store::ledger::Ledger;
use crate::store::ranks::Entered;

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
    /// The backward pass that last came here.
    pub(super) backward: Option<i64>,
}

impl Forward {
    pub(super) fn new(ledger: Arc<Ledger>) -> Arc<Self> {
        let (state, entered) = Default::default();
        Arc::new(Self {
            ledger,
            state,
            entered,
        })
    }

    /// Ends recording for a backward pass, unless that runs inside one of the tape's regions.
    pub(super) fn begin_backward(&self, tape: &mut Tape) {
        if !tape.is_recording() {
            tape.close(|| self.ledger.begin_backward());
        }
    }
}
