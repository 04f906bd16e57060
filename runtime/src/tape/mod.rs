//! The tape: the operators that one stretch of a region ran, from recording to replay.

mod boundary;
mod budgeting;
mod check;
mod dropout;
mod fingerprint;
mod graph;
mod mask;
mod random;
mod record;
mod replay;
mod saved;
mod seal;
mod slots;
mod writes;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tch_checkpoint_bridge::{Storage, Stream};

pub(crate) use self::boundary::{Boundaries, GroupId};
pub(crate) use self::check::Check;
pub(crate) use self::fingerprint::Fingerprint;
use self::graph::{Graph, Shortcut, Source, ValueId};
pub(crate) use self::random::lend_default_generators;
pub(crate) use self::record::Recording;
use self::replay::{Pass, Purpose};
pub(crate) use self::saved::Refusal;
pub(crate) use self::writes::written;
use crate::backward;
use crate::budget::Ledger;
use crate::fault::{Fault, Result};
use crate::held::Watch;
use crate::region::Region;
use crate::step::Account;

/// Shared by the tensors that autograd saved in it. It owns no tensor with history, since that
/// would make a cycle.
pub(crate) struct Tape {
    pub(crate) account: Account,
    /// Tapes are numbered in the order that they began.
    pub(crate) number: u64,
    is_verified: bool,
    ledger: Option<Arc<Ledger>>,
    state: Mutex<State>,
}

struct State {
    /// The value of each saved tensor, until autograd lets go of it.
    saved: Vec<Option<ValueId>>,
    sealed: Result<Sealed>,
}

struct Sealed {
    graph: Graph,
    streams: SmallVec<[Stream; 1]>,
    pass: Option<Pass>,
}

impl Sealed {
    fn new(graph: Graph, streams: SmallVec<[Stream; 1]>) -> Self {
        Self {
            graph,
            streams,
            pass: None,
        }
    }

    fn release(&mut self, value: ValueId) {
        let pass = &mut self.pass;
        self.graph.release(value, |value| {
            pass.iter_mut().for_each(|pass| pass.discard(value))
        });
    }

    /// Makes a value ready for use on this thread's stream, and easy to find while it lives.
    fn hand_out(&mut self, value: ValueId, storage: Storage) -> Result<Storage> {
        let device = storage.device();
        if let Some(&own) = self.streams.iter().find(|stream| stream.device == device)
            && let Some(current) = device.current_stream()?.filter(|current| *current != own)
        {
            current.wait_for(own)?;
            storage.used_on(current)?;
        }
        let value = &mut self.graph.values[value];
        if matches!(value.source, Source::Replay(_)) && value.shortcut.storage().is_none() {
            value.shortcut = Shortcut::Weak(storage.downgrade(), Watch::default());
        }
        Ok(storage)
    }
}

impl Tape {
    fn new(region: &Region) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            account: region.account.clone(),
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            is_verified: region.is_verified,
            ledger: region
                .policy
                .budget
                .map(|budget| region.account.ledger(budget)),
            state: Mutex::new(State {
                saved: Vec::new(),
                sealed: Err(Fault::StillOpen),
            }),
        }
    }

    /// Makes room for one more saved tensor, whose value is only known when the tape is sealed.
    fn add_saved(&self) -> usize {
        let saved = &mut self.state.lock().saved;
        saved.push(Some(ValueId::MAX));
        saved.len() - 1
    }

    fn live_saved(&self) -> Vec<Option<ValueId>> {
        self.state.lock().saved.clone()
    }

    fn finish(&self, sealed: Result<Sealed>, roots: &[Option<ValueId>]) {
        let state = &mut *self.state.lock();
        state.sealed = sealed;
        for (saved, root) in state.saved.iter_mut().zip(roots) {
            match (saved.is_some(), root, &mut state.sealed) {
                (true, ..) => *saved = *root,
                // Another thread dropped it while the tape was being sealed.
                (false, Some(root), Ok(sealed)) => sealed.release(*root),
                _ => {}
            }
        }
    }

    fn with_graph(&self, action: impl FnOnce(&mut Graph)) {
        if let Ok(sealed) = &mut self.state.lock().sealed {
            action(&mut sealed.graph);
        }
    }

    fn release_saved(&self, index: usize) {
        let state = &mut *self.state.lock();
        if let (Some(value), Ok(sealed)) = (state.saved[index].take(), &mut state.sealed) {
            sealed.release(value);
        }
    }

    /// The storage of one saved tensor, replayed if need be.
    fn unpack(self: &Arc<Self>, index: usize) -> Result<Storage> {
        backward::reach(self);
        self.ledger.as_deref().map_or(Ok(()), Ledger::verdict)?;
        let state = &mut *self.state.lock();
        let sealed = state.sealed.as_mut().map_err(|fault| fault.clone())?;
        let value = state.saved[index].expect("a saved tensor's value stays until it is dropped");
        let graph = &mut sealed.graph;
        if let Source::Held(held) = &graph.values[value].source {
            return held.live();
        }

        // A pass counts on each saved tensor being asked for once.
        let mut pass = sealed.pass.take();
        if pass.as_mut().is_some_and(|pass| !pass.claim(index)) {
            if let Some(storage) = graph.values[value].shortcut.storage() {
                sealed.pass = pass;
                return Ok(storage);
            }
            pass = None;
        }
        let mut pass = pass.unwrap_or_else(|| {
            let mut pass = Pass::new(graph, &state.saved, Purpose::Saved);
            self.account
                .update(|site| site.note_alive(pass.reused_bytes(graph, &state.saved)));
            pass.claim(index);
            pass
        });
        let storage = pass.take(graph, value, self)?;
        sealed.pass = Some(pass);
        sealed.hand_out(value, storage)
    }

    /// A value that a later tape of the group starts from. Nothing else that is replayed stays.
    fn boundary(self: &Arc<Self>, value: ValueId) -> Result<Storage> {
        backward::enrol(self);
        let state = &mut *self.state.lock();
        let sealed = state.sealed.as_mut().map_err(|fault| fault.clone())?;
        let mut pass = Pass::new(&sealed.graph, &[Some(value)], Purpose::Boundary);
        let storage = pass.take(&mut sealed.graph, value, self)?;
        sealed.hand_out(value, storage)
    }

    /// Drops what was replayed and not used.
    pub(crate) fn end_pass(&self) {
        if let Ok(sealed) = &mut self.state.lock().sealed {
            sealed.pass = None;
            for value in &mut sealed.graph.values {
                if let Source::Boundary(boundary) = &mut value.source {
                    boundary.forget();
                }
            }
        }
    }
}
