//! The caches from which one limit evicts, and the order in which it asks them.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::cache::{Cache, SharedCache};
use super::moves::{ESSENTIAL, Moves};
use crate::base::lock::{CACHE, LeafLock, Lock};

/// The oldest cache comes first. There are several if several graphs are alive, as in a pipeline.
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

    /// What the caches have on their device.
    pub(super) fn bytes(&self) -> usize {
        self.caches().iter().map(|cache| cache.lock().bytes()).sum()
    }

    /// The part of that which only waits for backward.
    pub(super) fn idle_bytes(&self) -> usize {
        self.caches()
            .iter()
            .map(|cache| cache.lock().idle_bytes())
            .sum()
    }

    /// Evicts what comes next in the order, and says whether there was anything.
    pub(super) fn evict(&self) -> bool {
        self.evict_optional() || self.any_moves(Moves::let_go_of_used) || self.any(Cache::evict)
    }

    /// The same, but only among the values that a run with every layer checkpointed would not hold.
    pub(super) fn evict_optional(&self) -> bool {
        self.evict_spare()
            || self.any(Cache::evict_optional)
            || self.any_moves(Moves::let_go_of_idle)
    }

    /// Evicts a value that has a copy, or else the spare value of least worth. Says whether there was one.
    pub(super) fn evict_spare(&self) -> bool {
        let mut least = None;
        for cache in self.caches() {
            let worth = cache.lock().note_pressure(false).ranking().least_worth();
            if let Some(worth) = worth
                && least.as_ref().is_none_or(|(known, _)| worth < *known)
            {
                least = Some((worth, cache));
            }
        }
        let least_worth = least.as_ref().map_or(0, |(worth, _)| *worth);
        self.any_moves(|moves| moves.let_go_of_copied(least_worth))
            || least.is_some_and(|(_, cache)| cache.lock().evict_spare())
    }

    /// Moves a cut off the device, and says whether there was one that could be.
    pub(super) fn move_a_cut(&self) -> bool {
        self.any(|cache| cache.note_pressure(true).move_a_cut())
    }

    /// Frees room off the device by forgetting a moved value that only saves time, if there is one.
    pub(super) fn forget_a_moved_spare(&self) -> bool {
        self.any_moves(|moves| moves.forget_least_worth(ESSENTIAL))
    }

    fn any(&self, action: impl Fn(&mut Cache) -> bool) -> bool {
        self.caches().iter().any(|cache| action(&mut cache.lock()))
    }

    fn any_moves(&self, action: impl Fn(&mut Moves) -> bool) -> bool {
        self.any(|cache| cache.with_moves(&action) == Some(true))
    }

    fn caches(&self) -> SmallVec<[SharedCache; 2]> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
