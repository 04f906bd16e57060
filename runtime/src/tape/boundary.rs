//! The values between the layers of a group, which are replayed instead of held.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{Storage, StorageId, Version, WeakStorage};

use super::Tape;
use super::graph::ValueId;
use super::replay::Purpose;
use super::slots::Slot;
use crate::fault::Result;
use crate::held::Watch;

/// Fetching a boundary recurses through the tapes before it, so a longer chain is cut.
const LONGEST_CHAIN: usize = 128;

/// One run of layers in one run of a loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupId {
    pub(crate) run: u64,
    pub(crate) index: usize,
}

/// An input that an earlier tape can make again.
pub(super) struct Boundary {
    tape: Arc<Tape>,
    value: ValueId,
    /// Made on the way to a later layer, and kept until this layer's turn.
    replayed: Option<Storage>,
}

impl Boundary {
    pub(super) fn fetch(&mut self, purpose: Purpose) -> Result<Storage> {
        let storage = match self.replayed.take() {
            Some(storage) => storage,
            None => self.tape.boundary(self.value)?,
        };
        self.replayed = (purpose == Purpose::Boundary).then(|| storage.clone());
        Ok(storage)
    }

    pub(super) fn forget(&mut self) {
        self.replayed = None;
    }
}

/// The results that the current group's tapes have left for the later ones.
#[derive(Default)]
pub(crate) struct Boundaries {
    group: Option<GroupId>,
    offers: FxHashMap<StorageId, Offer>,
    tapes: usize,
}

struct Offer {
    tape: Weak<Tape>,
    value: ValueId,
    watch: Watch,
    /// Keeps the storage's id from being reused.
    _storage: WeakStorage,
    /// A tape in which autograd saved nothing has no other owner.
    _owner: Option<Arc<Tape>>,
}

impl Boundaries {
    /// What the next tape may start from, if it belongs to `group`.
    pub(crate) fn for_next_tape(mut self, group: Option<GroupId>) -> Self {
        if self.group != group || self.tapes == LONGEST_CHAIN {
            self = Self {
                group,
                ..Self::default()
            };
        }
        self.tapes += 1;
        self
    }

    /// Offers a value that outlives its tape to the rest of the group, if there is one.
    pub(super) fn offer(
        &mut self,
        id: StorageId,
        slot: &Slot,
        tape: &Arc<Tape>,
        value: ValueId,
        has_saved: bool,
    ) -> bool {
        if self.group.is_none() {
            return false;
        }
        let offer = Offer {
            tape: Arc::downgrade(tape),
            value,
            watch: slot.watch.clone(),
            _storage: slot.storage.clone(),
            _owner: (!has_saved).then(|| tape.clone()),
        };
        self.offers.insert(id, offer);
        true
    }

    pub(super) fn find(&self, id: StorageId, version: &Version) -> Option<Boundary> {
        let offer = self.offers.get(&id)?;
        // Some views, such as a matmul's result, count their changes on a new counter.
        let is_unchanged =
            offer.watch.is_unchanged() && (offer.watch.has(version) || version.current() == 0);
        let tape = offer.tape.upgrade().filter(|_| is_unchanged)?;
        Some(Boundary {
            tape,
            value: offer.value,
            replayed: None,
        })
    }
}
