//! The limit of `peak`: the bytes that a step adds to a device. It holds by evicting before each
//! allocation.
//!
//! The CPU's allocator calls [`make_room`] itself. An accelerator's allocator gives no notice, so there
//! [`reserve`](super::reserve) estimates what each operator will take.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tch_checkpoint_bridge::Device;

use super::cache::CacheSet;
use super::fragmentation::Fragmentation;
use super::gauge::Gauge;
use crate::base::lock::{EVICTION, LeafLock, Lock, debug_assert_may_lock};
use crate::base::size::size;
use crate::base::trace::trace;

/// On an accelerator, this share of the limit is left for allocations that were not foreseen. It
/// covers a kernel's small temporaries, and costs under 2% of the memory.
const UNFORESEEN_SHARE: usize = 64;

/// The limits of all steps that are alive.
static LIMITS: Lock<Vec<Weak<PeakLimit>>, EVICTION> = Lock::new(Vec::new());
/// How many of those are in force. An allocation looks at these first, and mostly at nothing else.
static IN_FORCE_ON_CPU: AtomicUsize = AtomicUsize::new(0);
static IN_FORCE_ON_ACCELERATORS: AtomicUsize = AtomicUsize::new(0);

/// Memory of an add-on's that a limit may take back once every cache is empty.
pub(crate) trait Reclaimable: Send + Sync {
    /// Frees the memory if that is possible now, and says whether it was. It is called during an
    /// allocation, so it must not wait for a lock.
    fn reclaim(&self) -> bool;
}

/// All that can be evicted from one device. Any step's limit may evict from any step's cache.
#[derive(Default)]
struct Evictable {
    caches: CacheSet,
    /// The last of these goes first.
    reclaimable: LeafLock<Vec<Weak<dyn Reclaimable>>>,
}

impl Evictable {
    fn on(device: Device) -> &'static Self {
        static ALL: LeafLock<Vec<(Device, &Evictable)>> = LeafLock::new(Vec::new());
        let mut all = ALL.lock();
        if let Some((_, known)) = all.iter().find(|(own, _)| *own == device) {
            return known;
        }
        let new = Box::leak(Box::<Self>::default());
        all.push((device, new));
        new
    }

    fn evict(&self) -> bool {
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

/// One step's `peak` on one device.
pub(super) struct PeakLimit {
    pub(super) device: Device,
    /// What the step may add.
    pub(super) allowed_bytes: usize,
    /// What an accelerator could give the step, or zero if that is unknown.
    pub(super) available_bytes: usize,
    /// The allowed bytes, or more once those have proved too few.
    room: AtomicUsize,
    highest: AtomicUsize,
    /// The most that the step needed on an accelerator beside its caches, since this was last taken.
    uncached_need: AtomicUsize,
    evictable: &'static Evictable,
    gauge: LeafLock<Gauge>,
    pub(super) fragmentation: LeafLock<Fragmentation>,
    is_in_force: AtomicBool,
    is_in_backward: AtomicBool,
    /// How many tapes have a [`PeakLimitInUse`] of it.
    tapes: AtomicUsize,
}

/// A tape's handle to its limit, which is in force from then until the end of backward.
///
/// A forward that is dropped has no backward. Its limit must not go on to evict what other threads
/// keep, so the limit also ends with the last of these handles.
pub(super) struct PeakLimitInUse(Arc<PeakLimit>);

impl PeakLimitInUse {
    pub(super) fn new(limit: Arc<PeakLimit>) -> Self {
        limit.tapes.fetch_add(1, Relaxed);
        limit.set_in_force(true);
        Self(limit)
    }
}

impl Deref for PeakLimitInUse {
    type Target = PeakLimit;

    fn deref(&self) -> &PeakLimit {
        &self.0
    }
}

impl Drop for PeakLimitInUse {
    fn drop(&mut self) {
        let was_last = self.tapes.fetch_sub(1, Relaxed) == 1;
        if was_last && !self.is_in_backward.load(Relaxed) {
            self.set_in_force(false);
        }
    }
}

impl PeakLimit {
    pub(super) fn new(gauge: Gauge, allowed_bytes: usize) -> Arc<Self> {
        let device = gauge.device;
        let mut available_bytes = 0;
        if !device.is_cpu() {
            available_bytes = gauge.available().unwrap_or(0);
        }
        let limit = Arc::new(Self {
            device,
            allowed_bytes,
            available_bytes,
            room: AtomicUsize::new(allowed_bytes),
            highest: AtomicUsize::new(0),
            uncached_need: AtomicUsize::new(0),
            evictable: Evictable::on(device),
            gauge: LeafLock::new(gauge),
            fragmentation: LeafLock::default(),
            is_in_force: AtomicBool::new(false),
            is_in_backward: AtomicBool::new(false),
            tapes: AtomicUsize::new(0),
        });
        let mut limits = LIMITS.lock();
        limits.retain(|other| other.strong_count() > 0);
        limits.push(Arc::downgrade(&limit));
        limit
    }

    pub(super) fn caches(&self) -> &CacheSet {
        &self.evictable.caches
    }

    pub(super) fn set_in_backward(&self, is_in_backward: bool) {
        self.is_in_backward.store(is_in_backward, Relaxed);
        self.set_in_force(is_in_backward);
    }

    fn set_in_force(&self, is_in_force: bool) {
        if self.is_in_force.swap(is_in_force, Relaxed) == is_in_force {
            return;
        }
        if is_in_force {
            count_in_force(self.device).fetch_add(1, Relaxed);
        } else {
            count_in_force(self.device).fetch_sub(1, Relaxed);
        }
    }

    fn binds(&self, device: Device) -> bool {
        self.device == device && self.is_in_force.load(Relaxed)
    }

    pub(super) fn room(&self) -> usize {
        self.room.load(Relaxed)
    }

    /// Raises the limit by a quarter, because replay has run in circles for lack of memory.
    pub(super) fn widen(&self) {
        let room = self.room().saturating_add(self.room() / 4 + 1);
        trace!("raise the peak to {}", size(room));
        self.room.store(room, Relaxed);
    }

    /// The most that the step has added so far.
    pub(super) fn highest(&self) -> usize {
        self.observe(0);
        self.highest.load(Relaxed)
    }

    pub(super) fn take_uncached_need(&self) -> usize {
        self.uncached_need.swap(0, Relaxed)
    }

    /// What the step will have added after `coming_bytes` more.
    pub(super) fn added(&self, coming_bytes: usize) -> usize {
        self.gauge.lock().added(coming_bytes)
    }

    pub(super) fn margin(&self) -> usize {
        if self.device.is_cpu() {
            0
        } else {
            self.allowed_bytes / UNFORESEEN_SHARE
        }
    }

    /// Whether `bytes` more would not fit.
    pub(super) fn is_short_of(&self, bytes: usize) -> bool {
        self.added(bytes + self.margin()) > self.room()
    }

    /// Evicts spare values until `bytes` are left for later.
    pub(super) fn leave_room(&self, bytes: usize) {
        while self.is_short_of(bytes) && self.caches().evict_spare() {}
    }

    /// Evicts what comes next on the device, and says whether there was anything.
    pub(super) fn evict(&self) -> bool {
        self.evictable.evict()
    }

    /// Notes the memory in use before an allocation of `coming_bytes`.
    fn observe(&self, coming_bytes: usize) {
        let added = if self.device.is_cpu() {
            self.added(coming_bytes)
        } else {
            // On an accelerator the coming bytes are only an estimate, so they are not yet a peak.
            let added = self.gauge.lock().read();
            let need = (added.now + coming_bytes).saturating_sub(self.caches().bytes());
            self.uncached_need.fetch_max(need, Relaxed);
            added.highest
        };
        self.highest.fetch_max(added, Relaxed);
        // A peak that could not be avoided has happened, so the rest of the step may use it.
        self.room.fetch_max(added, Relaxed);
    }
}

impl Drop for PeakLimit {
    fn drop(&mut self) {
        self.set_in_force(false);
    }
}

fn count_in_force(device: Device) -> &'static AtomicUsize {
    if device.is_cpu() {
        &IN_FORCE_ON_CPU
    } else {
        &IN_FORCE_ON_ACCELERATORS
    }
}

/// Whether a `peak` is in force on any accelerator, so that each operator must reserve its memory.
pub(crate) fn limits_an_accelerator() -> bool {
    IN_FORCE_ON_ACCELERATORS.load(Relaxed) > 0
}

pub(super) fn limits_in_force(device: Device) -> SmallVec<[Arc<PeakLimit>; 2]> {
    let limits = LIMITS.lock();
    let alive = limits.iter().filter_map(Weak::upgrade);
    alive.filter(|limit| limit.binds(device)).collect()
}

/// Evicts until `bytes` more fit within every limit on `device`, or until nothing is left to evict.
pub(crate) fn make_room(device: Device, bytes: usize) {
    // Even with no limit in force, a debug build finds code that allocates under a later lock.
    debug_assert_may_lock(EVICTION);
    if count_in_force(device).load(Relaxed) == 0 {
        return;
    }
    for limit in LIMITS.lock().iter().filter_map(Weak::upgrade) {
        if limit.binds(device) {
            while limit.is_short_of(bytes) && limit.evict() {}
            limit.observe(bytes);
        }
    }
}
