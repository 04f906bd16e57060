//! All that can be evicted from one device. Any step may evict from any step's cache.

use std::sync::Weak;

use tch_checkpoint_bridge::Device;

use super::cache::CacheSet;
use crate::base::lock::LeafLock;

/// Memory of an add-on's that a limit may take back once every cache is empty.
pub(crate) trait Reclaimable: Send + Sync {
    /// Frees the memory if that is possible now, and says whether it was. It is called during an
    /// allocation, so it must not wait for a lock.
    fn reclaim(&self) -> bool;
}

#[derive(Default)]
pub(super) struct Evictable {
    pub(super) caches: CacheSet,
    /// The last of these goes first.
    reclaimable: LeafLock<Vec<Weak<dyn Reclaimable>>>,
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

    /// Evicts what comes next, and says whether there was anything.
    pub(super) fn evict(&self) -> bool {
        if self.caches.evict() {
            return true;
        }
        let reclaimable = Vec::from_iter(self.reclaimable.lock().iter().filter_map(Weak::upgrade));
        reclaimable.iter().rev().any(|memory| memory.reclaim())
    }
}

/// Lets limits on `device` take this memory back, before any that was offered earlier.
pub(crate) fn offer_reclaimable(device: Device, memory: Weak<dyn Reclaimable>) {
    let mut all = Evictable::on(device).reclaimable.lock();
    all.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&memory));
    all.push(memory);
}
