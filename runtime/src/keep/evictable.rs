//! All that can be evicted from one device. Any step may evict from any step's cache.

use std::sync::Weak;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tch_checkpoint_bridge::Device;

use super::cache_set::CacheSet;
use crate::base::lock::LeafLock;

/// Memory of an add-on's that a limit may take back.
pub(crate) trait Reclaimable: Send + Sync {
    /// Frees some of the memory if that is possible now. It is called during an allocation, so it must
    /// neither allocate nor wait for a lock.
    fn reclaim(&self) -> Reclaimed;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reclaimed {
    Nothing,
    /// Something could have gone, if there had been room for it off the device.
    NoRoom,
    Bytes(usize),
}

/// What an add-on's memory is, in the order in which it is taken back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holding {
    /// What regions hold. It goes once the cuts have been moved.
    Held,
    /// What is there between steps too, and no step uses. It goes next, but only if the device is full.
    Lasting,
    /// What has been fetched for backward. It goes once every cache is empty.
    FetchedAhead,
}

#[derive(Default)]
pub(super) struct Evictable {
    pub(super) caches: CacheSet,
    /// Of each kind, the last goes first.
    reclaimable: LeafLock<Vec<(Holding, Weak<dyn Reclaimable>)>>,
    /// The smallest input with which a step has had to evict essential values, and any values.
    pub(super) pressed_from: LeafLock<[Option<usize>; 2]>,
    /// The last attempt to move lasting memory found no room off the device.
    is_host_full: AtomicBool,
}

static ALL: LeafLock<Vec<(Device, &Evictable)>> = LeafLock::new(Vec::new());

impl Evictable {
    pub(super) fn on(device: Device) -> &'static Self {
        let mut all = ALL.lock();
        if let Some((_, known)) = all.iter().find(|(own, _)| *own == device) {
            return known;
        }
        let new = Box::leak(Box::<Self>::default());
        all.push((device, new));
        new
    }

    /// There is none unless the device has had a `peak`.
    pub(super) fn find(device: Device) -> Option<&'static Self> {
        let all = ALL.lock();
        let (_, known) = all.iter().find(|(own, _)| *own == device)?;
        Some(known)
    }

    /// Evicts something of a step's that then needs no replay, and says whether there was anything.
    pub(super) fn move_essential(&self) -> bool {
        self.caches.move_a_cut() || self.reclaim(Holding::Held).is_some()
    }

    /// Evicts what comes next, and says whether there was anything.
    pub(super) fn drop_essential(&self) -> bool {
        self.caches.evict() || self.reclaim(Holding::FetchedAhead).is_some()
    }

    /// Takes back some memory of this kind, and returns its size.
    pub(super) fn reclaim(&self, kind: Holding) -> Option<usize> {
        let all = self.reclaimable.lock().clone();
        let of_kind = all.iter().rev().filter(|(own, _)| *own == kind);
        for memory in of_kind.filter_map(|(_, memory)| memory.upgrade()) {
            loop {
                let outcome = memory.reclaim();
                if kind == Holding::Lasting {
                    self.is_host_full
                        .store(outcome == Reclaimed::NoRoom, Relaxed);
                }
                match outcome {
                    Reclaimed::Bytes(bytes) => return Some(bytes),
                    Reclaimed::NoRoom if self.caches.forget_a_moved_spare() => {}
                    Reclaimed::NoRoom | Reclaimed::Nothing => break,
                }
            }
        }
        None
    }
}

/// Whether the optimiser's state has to stay on `device` because no more memory can be pinned.
pub(crate) fn is_host_full(device: Device) -> bool {
    Evictable::find(device).is_some_and(|evictable| evictable.is_host_full.load(Relaxed))
}

/// Lets limits on `device` take this memory back, before any of its kind that was offered earlier.
pub(crate) fn offer_reclaimable(device: Device, kind: Holding, memory: Weak<dyn Reclaimable>) {
    let mut all = Evictable::on(device).reclaimable.lock();
    all.retain(|(_, other)| other.strong_count() > 0 && !other.ptr_eq(&memory));
    all.push((kind, memory));
}
