//! Which value each storage has now.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tch_checkpoint_bridge::{Dense, StorageId};

use crate::base::work;
use crate::graph::{Fate, SavedId, SpanId, ValueId};
use crate::storage::tracked::{StorageVersion, TrackedStorage};
use crate::tape::lasting::Tape;
use crate::tape::region::Region;
use crate::tape::source::Source;

/// Up to this many slots, which is several layers' worth, are swept whenever a region ends. More are
/// swept only when their number has doubled, which keeps the time linear.
const FEW_SLOTS: usize = 256;

/// One slot for each storage that the outermost region or group has seen.
#[derive(Default)]
pub(super) struct Slots {
    by_storage: FxHashMap<StorageId, Slot>,
    count_after_sweep: usize,
}

pub(super) struct Slot {
    /// The version of the storage that `content` describes.
    pub(super) version: StorageVersion,
    pub(super) content: Content,
    /// The region whose operator made the storage.
    pub(super) maker: Option<SpanId>,
    /// The saved tensors that stand for the storage's value. They follow it through writes, because
    /// some operators save a tensor before they fill it.
    pub(super) saved: SmallVec<[SavedId; 2]>,
}

/// The slot has one reference to any value in here, which [`Slot::assign`] releases.
#[derive(Clone, Copy)]
pub(super) enum Content {
    /// The tape cannot make these bytes, and will hold them if they are read.
    Unknown,
    /// As `Unknown`, and for good: a tensor that is not dense shares the storage, and can change it.
    Volatile,
    /// A factory made the storage, and nothing has used it yet.
    Untouched(Untouched),
    Value(ValueId),
}

/// What a factory put into a storage. A raw pointer may have changed that since.
#[derive(Clone, Copy)]
pub(super) enum Untouched {
    /// The storage is on the CPU, and was filled with this pattern.
    Constant(ValueId, Pattern),
    /// The storage was empty and was set to zeros, so that replay can repeat any part that stays so.
    Zeroed(ValueId),
    Empty,
}

/// An element of any type, repeated to fill the array.
pub(super) type Pattern = [u8; 16];

impl Content {
    fn value(self) -> Option<ValueId> {
        match self {
            Self::Value(value)
            | Self::Untouched(Untouched::Constant(value, _) | Untouched::Zeroed(value)) => {
                Some(value)
            }
            Self::Untouched(Untouched::Empty) | Self::Unknown | Self::Volatile => None,
        }
    }
}

impl Slot {
    fn new(tensor: Dense<'_>, maker: Option<SpanId>) -> Self {
        Self {
            version: TrackedStorage::of(tensor).current_version(),
            content: Content::Unknown,
            maker,
            saved: SmallVec::new(),
        }
    }

    pub(super) fn tracked(&self) -> &Arc<TrackedStorage> {
        &self.version.tracked
    }

    /// Says what the storage has now. The slot takes over the caller's reference to that value.
    pub(super) fn assign(&mut self, tape: &mut Tape, content: Content) {
        let was_overwritten = !self.version.is_current();
        if was_overwritten {
            self.version = self.tracked().current_version();
        }
        let old = self.content;
        if !matches!((old, content), (Content::Volatile, Content::Unknown)) {
            self.content = content;
        }
        if !matches!(content, Content::Value(_)) {
            self.saved.clear();
        }
        let Some(old) = old.value() else { return };
        if was_overwritten && let Source::Replay(replayable) = &mut tape.sources[old] {
            replayable.version = None;
            tape.graph.note(old, Fate::Overwritten);
            tape.keepers.remove(old);
        }
        tape.release(old);
    }

    /// Frees the record of a storage that is gone and has no saver, while that record is still in the
    /// processor's cache. Backward would have to load it, only to find the same.
    fn forget_if_gone(&self, source: &mut Source) {
        if let Source::Replay(replayable) = source
            && self.saved.is_empty()
            && self.tracked().storage().is_none()
        {
            replayable.version = None;
        }
    }

    /// Forgets the content if the storage has been written since, as by another thread.
    pub(super) fn refresh(&mut self, tape: &mut Tape) {
        if !self.version.is_current() {
            self.assign(tape, Content::Unknown);
        }
    }
}

impl Slots {
    /// The up-to-date slot of a tensor that `region` uses, which is made if there is none.
    pub(super) fn see(&mut self, tape: &mut Tape, region: &Region, tensor: Dense<'_>) -> &mut Slot {
        let id = tensor.storage_id();
        let slot = self.by_storage.entry(id).or_insert_with(|| {
            let slot = Slot::new(tensor, None);
            if tensor.has_history() || region.step.has_survivor(id) {
                slot.tracked().mark_as_activation();
            }
            slot
        });
        slot.refresh(tape);
        slot
    }

    /// Makes a slot for an operator's result. There is none if the result is an alias of a storage
    /// that has one already.
    pub(super) fn add_result(&mut self, maker: SpanId, tensor: Dense<'_>) -> Option<&mut Slot> {
        let Entry::Vacant(vacant) = self.by_storage.entry(tensor.storage_id()) else {
            return None;
        };
        let slot = vacant.insert(Slot::new(tensor, Some(maker)));
        slot.tracked().mark_as_activation();
        Some(slot)
    }

    /// The slot of a storage that has been seen.
    pub(super) fn get(&mut self, id: StorageId) -> &mut Slot {
        let slot = self.by_storage.get_mut(&id);
        slot.expect("a storage gets its slot when it is first seen")
    }

    pub(super) fn maker_of(&self, id: StorageId) -> Option<SpanId> {
        self.by_storage.get(&id)?.maker
    }

    /// A region has ended inside another or in a group. Lets go of the storages that are gone.
    pub(super) fn sweep(&mut self, tape: &mut Tape) {
        let count = self.by_storage.len();
        if count <= FEW_SLOTS || count >= 2 * self.count_after_sweep {
            self.release(tape, |slot| slot.tracked().storage().is_none());
            self.count_after_sweep = self.by_storage.len();
        }
    }

    /// Tells the step of each storage that a region made and that is still alive.
    pub(super) fn note_survivors(&self, tape: &Tape) {
        for slot in self.by_storage.values() {
            if let Some(maker) = slot.maker
                && let Some(storage) = slot.tracked().storage()
            {
                tape.regions[&maker].step.add_survivor(&storage);
            }
        }
    }

    /// The outermost region or group has ended, and later ones will hold what they read of it.
    pub(super) fn clear(&mut self, tape: &mut Tape) {
        self.release(tape, |_| true);
        // A small region must not pay for clearing the table of a large one.
        self.by_storage.shrink_to(FEW_SLOTS / 2);
    }

    /// Removes the slots that are done. It also lets go of every held value, so that a storage is
    /// held on only if a needed operator reads it.
    fn release(&mut self, tape: &mut Tape, is_done: impl Fn(&Slot) -> bool) {
        work::count(self.by_storage.len());
        let mut held = SmallVec::<[(ValueId, Arc<TrackedStorage>); 8]>::new();
        self.by_storage.retain(|_, slot| {
            let value = slot.content.value();
            if let Some(value) = value
                && tape.sources[value].is_held()
            {
                tape.graph.release(value);
                slot.content = Content::Unknown;
                held.push((value, slot.tracked().clone()));
                return slot.maker.is_some() && !is_done(slot);
            }
            if !is_done(slot) {
                return true;
            }
            if let Some(value) = value {
                slot.forget_if_gone(&mut tape.sources[value]);
                tape.graph.release(value);
            }
            false
        });
        tape.drop_unneeded();
        // A result that a later region holds is free for the region that saved it, too.
        for (value, tracked) in held {
            if tape.graph.is_needed(value) && tracked.is_held() {
                tracked.hold_for_savers(None);
            }
        }
    }
}
