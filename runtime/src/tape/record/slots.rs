//! Which value each storage holds now.

use std::sync::Arc;

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Dense, StorageId};

use super::factory::Untouched;
use super::tape::{Region, Source, Tape};
use crate::base::error::Result;
use crate::op::precision::Precision;
use crate::base::work;
use crate::graph::{Fate, SavedId, SpanId, ValueId};
use crate::graph::placement::{Crossing, crossing};
use crate::storage::tracked::{TrackedStorage, StorageVersion};
use crate::storage::traffic::Need;

/// More slots than this are swept only when their number has doubled.
const FEW_SLOTS: usize = 256;

pub(super) struct Slot {
    /// The state that `content` describes.
    pub(super) moment: StorageVersion,
    pub(super) content: Content,
    /// The region whose operator made the storage.
    pub(super) maker: Option<SpanId>,
    /// The saved tensors that stand for its value. They follow it through writes, because some
    /// operators save a tensor before they fill it.
    pub(super) saved: SmallVec<[SavedId; 2]>,
    /// A checked region has put it among the storages to verify once more.
    pub(super) is_watched: bool,
}

/// A slot has one need of the value in it.
#[derive(Clone, Copy)]
pub(super) enum Content {
    /// The tape cannot rebuild it, and will hold it if it is read.
    Unknown,
    /// As `Unknown`, and a tensor that is not dense may change it unseen.
    Volatile,
    Untouched(Untouched),
    Value(ValueId),
}

impl Content {
    fn value(self) -> Option<ValueId> {
        match self {
            Self::Value(value) => Some(value),
            Self::Untouched(untouched) => untouched.value(),
            Self::Unknown | Self::Volatile => None,
        }
    }
}

impl Tape {
    /// The slot of a tensor's storage, which has forgotten any state that the storage has left.
    pub(super) fn see(&mut self, tensor: Dense<'_>) -> &mut Slot {
        let slot = self.slots.entry(tensor.storage_id()).or_insert_with(|| {
            let slot = Slot::new(tensor);
            let has_survived = |region: &Region| {
                let survivors = region.account.ledger.survivors.lock();
                survivors.contains(tensor.storage_id())
            };
            if tensor.has_history() || self.open.last().is_some_and(has_survived) {
                slot.moment.buffer.mark_as_activation();
            }
            slot
        });
        if !slot.moment.is_current() {
            self.assign(tensor.storage_id(), Content::Unknown);
        }
        self.slot(tensor.storage_id())
    }

    /// Makes a slot for a result, and says whether it is more than an alias of a known storage.
    pub(super) fn see_result(&mut self, tensor: Dense<'_>) -> bool {
        let (mut is_new, maker) = (false, self.open.last().map(|region| region.span));
        self.slots.entry(tensor.storage_id()).or_insert_with(|| {
            is_new = true;
            let slot = Slot::new(tensor);
            slot.moment.buffer.mark_as_activation();
            Slot { maker, ..slot }
        });
        is_new
    }

    pub(super) fn slot(&mut self, id: StorageId) -> &mut Slot {
        (self.slots.get_mut(&id)).expect("a storage gets its slot when it is first seen")
    }

    /// Says what a storage holds now. The slot takes over the caller's need of that value.
    pub(super) fn assign(&mut self, id: StorageId, content: Content) {
        let slot = self.slot(id);
        let is_overwritten = !slot.moment.is_current();
        if is_overwritten {
            slot.moment = slot.moment.buffer.now();
        }
        let old = slot.content;
        if !matches!((old, content), (Content::Volatile, Content::Unknown)) {
            slot.content = content;
        }
        if !matches!(content, Content::Value(_)) {
            slot.saved.clear();
        }
        let Some(old) = old.value() else { return };
        if let Some(replayable) = self.replayable(old).filter(|_| is_overwritten) {
            (replayable.kept, replayable.moment) = (None, None);
            self.graph.note(old, Fate::Overwritten);
            (self.cutters.iter()).for_each(|cutter| cutter.cache.lock().remove(old));
        }
        self.release(old);
    }

    /// The value of a tensor that is about to be used, if backward can make that anew.
    pub(super) fn rebuilt(&mut self, tensor: Dense<'_>) -> Result<Option<ValueId>> {
        self.see(tensor).moment.buffer.verify()?;
        self.touch(tensor, false)?;
        let slot = self.see(tensor);
        let Content::Value(value) = slot.content else {
            // A write may have given it a history since it was first seen.
            if tensor.has_history() {
                slot.moment.buffer.mark_as_activation();
            }
            return Ok(None);
        };
        let made = &self.graph.values[value];
        if matches!(self.sources[value], Source::Held(_))
            || self.is_split_elsewhere(value)
            || made.bytes != tensor.storage().bytes()
        {
            return Ok(None);
        }
        let reader = self.open.last().filter(|reader| reader.span != made.span);
        if let Some(reader) = reader.filter(|_| made.producer.is_some()) {
            match crossing(&self.graph.spans, made.span, reader.span, &reader.policy) {
                Crossing::Hold => return Ok(None),
                Crossing::Replay(scope) => self.graph.add_import(scope, value, reader.span),
            }
        }
        if self.graph.values[value].saved > 0 && self.is_recording() {
            self.watch_again(&tensor.storage(), value);
        }
        Ok(Some(value))
    }

    /// The value of an operand, which is held from now on unless it can be made anew.
    pub(super) fn read(&mut self, tensor: Dense<'_>) -> Result<ValueId> {
        if let Some(value) = self.rebuilt(tensor)? {
            return Ok(value);
        }
        let (id, storage) = (tensor.storage_id(), tensor.storage());
        if let Content::Value(value) = self.slot(id).content
            && matches!(self.sources[value], Source::Held(_))
        {
            return Ok(value);
        }
        let buffer = self.slot(id).moment.buffer.clone();
        let (hold, stored) = buffer.hold(&storage, &self.region().account);
        let value = self.add_value(Source::Held(hold), storage.bytes());
        self.assign(id, Content::Value(value));
        if !tensor.is_parameter() {
            self.add_traffic(&stored, Need::Uncertain);
            self.watch_held(&buffer, &storage)?;
        }
        Ok(value)
    }

    /// Lets go of the values that nothing can read any more, and of all that are held.
    pub(super) fn sweep_slots(&mut self) {
        if self.slots.len() <= FEW_SLOTS || self.slots.len() >= 2 * self.slots_after_sweep {
            self.release_slots(|slot| slot.moment.buffer.storage().is_none());
            self.slots_after_sweep = self.slots.len();
        }
    }

    /// The outermost region or group has ended, and later ones will hold what they read of it.
    pub(super) fn forget_slots(&mut self) {
        self.finish_windows();
        for slot in self.slots.values().filter(|_| !self.is_closed) {
            if let Some((maker, storage)) = slot.maker.zip(slot.moment.buffer.storage()) {
                let ledger = &self.regions[&maker].account.ledger;
                ledger.survivors.lock().add(&storage);
            }
        }
        self.release_slots(|_| true);
        self.streams.clear();
        self.precision = Precision::default();
        // A small region must not pay for clearing a large one's table.
        self.slots.shrink_to(FEW_SLOTS / 2);
    }

    fn release_slots(&mut self, is_done: impl Fn(&Slot) -> bool) {
        work::count(self.slots.len());
        let mut held = SmallVec::<[(ValueId, Arc<TrackedStorage>); 8]>::new();
        self.slots.retain(|_, slot| {
            match slot.content.value() {
                Some(value) if matches!(self.sources[value], Source::Held(_)) => {
                    self.graph.release(value);
                    slot.content = Content::Unknown;
                    held.push((value, slot.moment.buffer.clone()));
                    return slot.maker.is_some() && !is_done(slot);
                }
                _ if !is_done(slot) => return true,
                Some(value) => self.graph.release(value),
                None => {}
            }
            false
        });
        self.drop_unneeded();
        // A result that a later region holds is free for the region that saved it, too.
        for (_, buffer) in held
            .iter()
            .filter(|(value, _)| self.graph.is_needed(*value))
        {
            if buffer.is_held() {
                buffer.hold_for_savers(None);
            }
        }
    }
}

impl Slot {
    fn new(tensor: Dense<'_>) -> Self {
        Self {
            moment: TrackedStorage::of(tensor).now(),
            content: Content::Unknown,
            maker: None,
            saved: SmallVec::new(),
            is_watched: false,
        }
    }
}
