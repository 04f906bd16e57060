//! The values that a tape keeps, and the sets of caches from which a limit evicts.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tch_checkpoint_bridge::Storage;

use super::ranking::{Class, Entry, Ranking};
use super::window::{Ending, Segment};
use crate::base::lock::{CACHE, LeafLock, Lock};
use crate::base::size::size;
use crate::base::trace::trace;
use crate::graph::{Graph, ValueId};
use crate::storage::owned::OwnedStorage;

/// A cache has a lock of its own, because any allocation may evict from it.
pub(super) type SharedCache = Arc<Lock<Cache, CACHE>>;

/// Who made a kept value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Maker {
    /// The user's code may still write to the storage. So the cache only keeps it alive, and the
    /// replayer finds it through the value's version.
    Forward,
    Replay,
}

struct Kept {
    owned: Arc<OwnedStorage>,
    maker: Maker,
}

/// The values that one tape keeps under one limit.
#[derive(Default)]
pub(super) struct Cache {
    /// It ranks exactly the values in `kept`.
    ranking: Ranking,
    kept: FxHashMap<ValueId, Kept>,
    bytes: usize,
    replayed_bytes: usize,
}

impl Cache {
    pub(super) fn ranking(&self) -> &Ranking {
        &self.ranking
    }

    pub(super) fn set_in_a_layer(&mut self, is_in_a_layer: bool) {
        self.ranking.is_in_a_layer = is_in_a_layer;
    }

    pub(super) fn contains(&self, value: ValueId) -> bool {
        self.kept.contains_key(&value)
    }

    /// The size of the values that replay has put here.
    pub(super) fn replayed_bytes(&self) -> usize {
        self.replayed_bytes
    }

    pub(super) fn insert(
        &mut self,
        graph: &Graph,
        value: ValueId,
        class: Class,
        owned: Arc<OwnedStorage>,
        maker: Maker,
    ) {
        self.bytes += owned.bytes;
        if maker == Maker::Replay {
            self.replayed_bytes += owned.bytes;
        }
        if let Some(old) = self.kept.insert(value, Kept { owned, maker }) {
            self.uncount(&old);
        }
        self.rank(graph, value, class);
    }

    pub(super) fn remove(&mut self, value: ValueId) {
        if let Some(kept) = self.kept.remove(&value) {
            self.uncount(&kept);
            self.ranking.remove(value);
        }
        debug_assert_eq!(self.ranking.len(), self.kept.len());
    }

    fn uncount(&mut self, kept: &Kept) {
        self.bytes -= kept.owned.bytes;
        if kept.maker == Maker::Replay {
            self.replayed_bytes -= kept.owned.bytes;
        }
    }

    /// Moves a value to another class, unless it has been evicted.
    pub(super) fn rank(&mut self, graph: &Graph, value: ValueId, class: Class) {
        if !self.contains(value) {
            return;
        }
        let (bytes, last_read) = (graph.values[value].bytes, graph.values[value].last_read);
        if class != Class::Working && self.ranking.class(value) != Some(class) {
            trace!("keep {value} ({}) as {class}", size(bytes));
        }
        let entry = Entry {
            class,
            bytes,
            last_read,
        };
        self.ranking.insert(value, entry);
    }

    /// Each of a segment's working values becomes part of its cut, becomes spare, or leaves.
    pub(super) fn rank_segment(&mut self, graph: &Graph, segment: Segment) {
        match segment.ending {
            Ending::Cut(cut) => {
                self.ranking.add_boundary(segment.end, segment.bytes_made);
                for value in cut {
                    self.rank(graph, value, Class::Cut(segment.end));
                }
            }
            Ending::InnerBoundary => self
                .ranking
                .add_inner_boundary(segment.end, segment.bytes_made),
            Ending::Nothing => {}
        }
        for (value, worth) in segment.spare {
            self.rank(graph, value, Class::Spare(worth));
        }
        for value in segment.values {
            if self.ranking.class(value) == Some(Class::Working) {
                self.remove(value);
            }
        }
        if self.ranking.has_too_many_cuts() {
            let victims = self.ranking.give_up_a_cut();
            self.evict_all(victims.unwrap_or_default());
        }
    }

    /// The value, if replay has made it and it is still here.
    pub(super) fn replayed(&self, value: ValueId) -> Option<Storage> {
        match self.kept.get(&value) {
            // Nothing but this cache knows of the handle, so the bytes are on their device.
            Some(kept) if kept.maker == Maker::Replay => kept.owned.get().ok(),
            _ => None,
        }
    }

    /// Drops the values from `first` on, which backward has passed.
    pub(super) fn drop_from(&mut self, first: ValueId) {
        while let Some(newest) = self.ranking.newest()
            && newest >= first
        {
            self.remove(newest);
        }
    }

    pub(super) fn drop_replayed(&mut self) {
        if self.replayed_bytes == 0 {
            return;
        }
        let replayed = self
            .kept
            .iter()
            .filter(|(_, kept)| kept.maker == Maker::Replay);
        for value in Vec::from_iter(replayed.map(|(value, _)| *value)) {
            self.remove(value);
        }
    }

    /// Lets go of the spare value of least worth, and says whether there was one.
    pub(super) fn evict_spare(&mut self) -> bool {
        self.ranking.least_worth().is_some() && self.evict_optional()
    }

    fn evict_optional(&mut self) -> bool {
        let is_in_use = |value| self.kept[&value].owned.has_other_owners();
        let Some(victim) = self.ranking.next_optional(is_in_use) else {
            return false;
        };
        self.evict_all(vec![victim]);
        true
    }

    /// Lets go of what it needs least, and says whether there was anything.
    fn evict(&mut self) -> bool {
        let is_in_use = |value| self.kept[&value].owned.has_other_owners();
        let Some(victims) = self.ranking.next_victims(is_in_use) else {
            return false;
        };
        self.evict_all(victims);
        true
    }

    fn evict_all(&mut self, victims: Vec<ValueId>) {
        for value in victims {
            trace!("evict {value} ({})", size(self.kept[&value].owned.bytes));
            self.remove(value);
        }
    }
}

/// The caches that share a limit, oldest first. There are several if several graphs are alive, as in
/// a pipeline.
#[derive(Default)]
pub(super) struct CacheSet(LeafLock<Vec<Weak<Lock<Cache, CACHE>>>>);

impl CacheSet {
    /// A new cache in this set. It leaves the set when its tape drops it.
    pub(super) fn add_cache(&self) -> SharedCache {
        let cache = SharedCache::default();
        let mut caches = self.0.lock();
        caches.retain(|other| other.strong_count() > 0);
        caches.push(Arc::downgrade(&cache));
        cache
    }

    pub(super) fn bytes(&self) -> usize {
        self.caches().iter().map(|cache| cache.lock().bytes).sum()
    }

    /// Evicts what comes next in the order, and says whether there was anything.
    pub(super) fn evict(&self) -> bool {
        self.evict_optional() || self.caches().iter().any(|cache| cache.lock().evict())
    }

    /// The same, but only among the values that a run with every layer checkpointed would not hold.
    pub(super) fn evict_optional(&self) -> bool {
        self.evict_spare()
            || self
                .caches()
                .iter()
                .any(|cache| cache.lock().evict_optional())
    }

    /// Evicts the spare value of least worth, and says whether there was one.
    pub(super) fn evict_spare(&self) -> bool {
        let with_worth = |cache: SharedCache| {
            let worth = cache.lock().ranking.least_worth()?;
            Some((worth, cache))
        };
        let candidates = self.caches().into_iter().filter_map(with_worth);
        match candidates.min_by_key(|(worth, _)| *worth) {
            Some((_, cache)) => cache.lock().evict_spare(),
            None => false,
        }
    }

    fn caches(&self) -> SmallVec<[SharedCache; 2]> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
