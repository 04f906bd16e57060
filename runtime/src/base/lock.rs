//! The core's locks, and the order in which a thread may take them.
//!
//! # Why there are locks
//!
//! A training loop looks single-threaded, but three things bring other threads into the runtime.
//! Autograd runs an accelerator's backward on a thread of its own. Any thread may write to a storage
//! that a tape holds. And any thread may allocate, which under `peak` evicts what a tape keeps.
//!
//! # The rules
//!
//! 1. A thread takes locks in the order of this table, and never two of one rank. Two threads can
//!    then never wait for each other. Debug builds assert this on each `lock`.
//!
//!    | Rank | It guards |
//!    | --- | --- |
//!    | [`TAPE`] | A tape, with its recorder and its replayer |
//!    | [`STEP`] | A step's list of sites, or its gauges and limits |
//!    | [`TRACKED_STORAGE`] | Who holds and who has saved one storage |
//!    | [`SNAPSHOT`] | Where the bytes of one held version are |
//!    | [`EVICTION`] | The limits that are in force. One thread evicts at a time |
//!    | [`CACHE`] | The values that one tape keeps |
//!    | [`LEAF`] | Anything else. No lock is taken while one of these is held |
//!
//! 2. Allocating a tensor counts as taking [`EVICTION`], because the allocation may have to evict
//!    first. So code may allocate under the first four ranks, and never under the last three.
//! 3. Code that has to go against the order uses [`Lock::try_lock`], and does without if that fails.
//!    It cannot wait, so it cannot deadlock.
//! 4. Nothing waits for another process under [`TAPE`]. An operator that is not recorded may be a
//!    collective, so the tape is unlocked while it runs. An add-on's hooks run under that lock, and
//!    may wait for a copy or for a worker thread that takes none of these locks.
//!
//! An add-on's own locks are plain mutexes. One under which the add-on allocates stands between
//! [`SNAPSHOT`] and [`EVICTION`], and eviction must only try it. The bridge's allocator has a lock
//! of its own, which comes after all of these.
//!
//! # An example
//!
//! A region under `peak` runs `x.add_(1)` on the CPU, and an earlier operator holds `x`:
//!
//! ```text
//! TAPE                 the operator is recorded
//!   TRACKED_STORAGE    x is about to be written, so its holders need a copy
//!     EVICTION         the copy is allocated, and the step is at its limit
//!       CACHE          a kept value is dropped, perhaps one of the very same tape
//! ```
//!
//! The last line is why a tape's cache has a lock of its own. If the cache were under the tape's
//! lock, this thread would now wait for itself.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use parking_lot::{Mutex, MutexGuard};

pub(crate) const TAPE: usize = 0;
pub(crate) const STEP: usize = 1;
pub(crate) const TRACKED_STORAGE: usize = 2;
pub(crate) const SNAPSHOT: usize = 3;
pub(crate) const EVICTION: usize = 4;
pub(crate) const CACHE: usize = 5;
pub(crate) const LEAF: usize = 6;

thread_local! {
    /// How many locks of each rank this thread holds. Only debug builds count.
    static HELD: [Cell<u32>; LEAF + 1] = const { [const { Cell::new(0) }; LEAF + 1] };
}

/// A mutex with a place in the order of locks.
#[derive(Default)]
pub(crate) struct Lock<T, const RANK: usize>(Mutex<T>);

pub(crate) type LeafLock<T> = Lock<T, LEAF>;

pub(crate) struct LockGuard<'a, T, const RANK: usize>(MutexGuard<'a, T>);

impl<T, const RANK: usize> Lock<T, RANK> {
    pub(crate) const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[track_caller]
    pub(crate) fn lock(&self) -> LockGuard<'_, T, RANK> {
        debug_assert_may_lock(RANK);
        LockGuard::new(self.0.lock())
    }

    /// Takes the lock if it is free, whatever this thread holds already.
    pub(crate) fn try_lock(&self) -> Option<LockGuard<'_, T, RANK>> {
        self.0.try_lock().map(LockGuard::new)
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

/// Asserts that this thread holds no lock of this rank or of a later one.
#[track_caller]
pub(crate) fn debug_assert_may_lock(rank: usize) {
    if cfg!(debug_assertions) {
        let latest = HELD.with(|held| held.iter().rposition(|count| count.get() > 0));
        assert!(
            latest.is_none_or(|latest| latest < rank),
            "a lock of rank {rank} is taken while one of rank {latest:?} is held"
        );
    }
}

impl<'a, T, const RANK: usize> LockGuard<'a, T, RANK> {
    fn new(guard: MutexGuard<'a, T>) -> Self {
        if cfg!(debug_assertions) {
            HELD.with(|held| held[RANK].set(held[RANK].get() + 1));
        }
        Self(guard)
    }
}

impl<T, const RANK: usize> Drop for LockGuard<'_, T, RANK> {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD.with(|held| held[RANK].set(held[RANK].get() - 1));
        }
    }
}

impl<T, const RANK: usize> Deref for LockGuard<'_, T, RANK> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, const RANK: usize> DerefMut for LockGuard<'_, T, RANK> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    fn locks_are_taken_in_order_or_only_tried() {
        let (tape, cache) = (Lock::<(), TAPE>::new(()), Lock::<(), CACHE>::new(()));
        drop((tape.lock(), cache.lock()));
        let _cache = cache.lock();
        assert!(tape.try_lock().is_some());
    }

    #[test]
    #[should_panic(expected = "a lock of rank 0 is taken while one of rank Some(5) is held")]
    fn a_lock_out_of_order_is_caught() {
        let (tape, cache) = (Lock::<(), TAPE>::new(()), Lock::<(), CACHE>::new(()));
        let _cache = cache.lock();
        let _tape = tape.lock();
    }
}
