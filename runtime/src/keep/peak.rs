//! A bound on a step's peak, which holds by evicting before each allocation.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tch_checkpoint_bridge::{Device, Storage};

use super::cache::Cache;
use super::gauge::Gauge;
use super::holes::Holes;
use super::stored::OwnedStorage;
use crate::base::error::Result;

/// An accelerator's allocations are foreseen, and this share of the bound is left for the misses.
const UNFORESEEN_SHARE: usize = 64;

/// Blocks up to this size come from a pool of their own, to which no larger hole is of use.
const SMALL_BLOCK: usize = 1 << 20;

/// A step that has taken less than this share of what was free finds a block for anything.
const UNCROWDED_SHARE: usize = 4;

/// How many bounds are in force on the CPU, and how many elsewhere.
static IN_FORCE: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(0)];
static BOUNDS: Mutex<Vec<Weak<Bound>>> = Mutex::new(Vec::new());
/// Oldest first. Any step may evict from any of them.
static CACHES: Mutex<Vec<(Device, Weak<Mutex<Cache>>)>> = Mutex::new(Vec::new());

/// What backward has fetched ahead to a bounded accelerator, the least urgent last.
static PREFETCHED: Mutex<Vec<Weak<OwnedStorage>>> = Mutex::new(Vec::new());

pub(crate) struct Bound {
    pub(crate) device: Device,
    /// What the step may add.
    pub(crate) limit: usize,
    /// What an accelerator could give the step, or 0 if that is unknown.
    available: usize,
    /// The limit, or more once that has proved too little.
    room: AtomicUsize,
    highest: AtomicUsize,
    /// The most that an accelerator needed beside its caches, since this was last taken.
    foreseen: AtomicUsize,
    gauge: Mutex<Gauge>,
    holes: Mutex<Holes>,
    is_in_force: AtomicBool,
    /// How many [`BoundInUse`] there are of it.
    users: AtomicUsize,
    is_in_backward: AtomicBool,
}

/// A tape's handle to its bound, which is in force from then until the end of backward.
///
/// A forward that is dropped has no backward. Its bound must not go on to evict what other threads
/// keep, so it also ends with the last of these handles.
pub(crate) struct BoundInUse(Arc<Bound>);

impl BoundInUse {
    pub(crate) fn new(bound: Arc<Bound>) -> Self {
        bound.users.fetch_add(1, Relaxed);
        bound.set_in_force(true);
        Self(bound)
    }
}

impl Deref for BoundInUse {
    type Target = Bound;

    fn deref(&self) -> &Bound {
        &self.0
    }
}

impl Drop for BoundInUse {
    fn drop(&mut self) {
        let was_last = self.users.fetch_sub(1, Relaxed) == 1;
        if was_last && !self.is_in_backward.load(Relaxed) {
            self.set_in_force(false);
        }
    }
}

impl Bound {
    pub(super) fn new(gauge: Gauge, limit: usize) -> Arc<Self> {
        let available = (!gauge.device.is_cpu()).then(|| gauge.available().ok());
        let bound = Arc::new(Self {
            device: gauge.device,
            limit,
            available: available.flatten().unwrap_or(0),
            room: AtomicUsize::new(limit),
            highest: AtomicUsize::new(0),
            foreseen: AtomicUsize::new(0),
            gauge: Mutex::new(gauge),
            holes: Mutex::default(),
            is_in_force: AtomicBool::new(false),
            users: AtomicUsize::new(0),
            is_in_backward: AtomicBool::new(false),
        });
        let bounds = &mut *BOUNDS.lock();
        bounds.retain(|bound| bound.strong_count() > 0);
        bounds.push(Arc::downgrade(&bound));
        bound
    }

    pub(super) fn set_in_backward(&self, is_in_backward: bool) {
        self.is_in_backward.store(is_in_backward, Relaxed);
        self.set_in_force(is_in_backward);
    }

    fn set_in_force(&self, is_in_force: bool) {
        let count = &IN_FORCE[usize::from(!self.device.is_cpu())];
        match (self.is_in_force.swap(is_in_force, Relaxed), is_in_force) {
            (false, true) => count.fetch_add(1, Relaxed),
            (true, false) => count.fetch_sub(1, Relaxed),
            _ => 0,
        };
    }

    fn binds(&self, device: Device) -> bool {
        self.device == device && self.is_in_force.load(Relaxed)
    }

    pub(crate) fn room(&self) -> usize {
        self.room.load(Relaxed)
    }

    /// The most that the step has added.
    pub(crate) fn highest(&self) -> usize {
        self.observe(0);
        self.highest.load(Relaxed)
    }

    pub(super) fn take_foreseen(&self) -> usize {
        self.foreseen.swap(0, Relaxed)
    }

    /// Evicts what only saves time until `bytes` are left for later.
    pub(crate) fn leave_room(&self, bytes: usize) {
        while self.is_short_of(bytes) && evict_spare(self.device) {}
    }

    /// Replay has run in circles for lack of memory, so the step takes more.
    pub(crate) fn widen(&self) {
        let room = self.room();
        self.room.store(room.saturating_add(room / 4 + 1), Relaxed);
    }

    fn margin(&self) -> usize {
        if self.device.is_cpu() {
            0
        } else {
            self.limit / UNFORESEEN_SHARE
        }
    }

    /// Whether `bytes` more would not fit.
    fn is_short_of(&self, bytes: usize) -> bool {
        self.gauge.lock().added(bytes + self.margin()) > self.room()
    }

    /// `bytes` may be more than the kernel takes, and a trial of them raises the peak. So there is
    /// none while the device is far from full, nor one that would itself break the bound.
    fn may_try(&self, bytes: usize) -> bool {
        let is_crowded = self.gauge.lock().added(bytes) > self.available / UNCROWDED_SHARE;
        bytes > 0 && is_crowded && !self.is_short_of(bytes)
    }

    /// A peak that could not be avoided is room for the rest of the step.
    fn observe(&self, coming: usize) {
        let mut gauge = self.gauge.lock();
        let added = if self.device.is_cpu() {
            gauge.added(coming)
        } else {
            gauge.read()
        };
        if !self.device.is_cpu() {
            let cached = caches(self.device)
                .iter()
                .map(|cache| cache.lock().bytes)
                .sum();
            self.foreseen
                .fetch_max(gauge.added(coming).saturating_sub(cached), Relaxed);
        }
        self.highest.fetch_max(added, Relaxed);
        self.room.fetch_max(added, Relaxed);
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        self.set_in_force(false);
    }
}

/// A cache from which allocations on `device` evict.
pub(crate) fn new_cache(device: Device) -> Arc<Mutex<Cache>> {
    let (cache, caches) = (Arc::default(), &mut *CACHES.lock());
    caches.retain(|(_, cache)| cache.strong_count() > 0);
    caches.push((device, Arc::downgrade(&cache)));
    cache
}

/// Whether each operator must first [make room](make_room), as only the CPU's allocator does itself.
pub(crate) fn binds_an_accelerator() -> bool {
    IN_FORCE[1].load(Relaxed) > 0
}

/// Evicts until `bytes` more fit within every bound on `device`, or nothing is left to evict.
pub(crate) fn make_room(device: Device, bytes: usize) {
    if IN_FORCE[usize::from(!device.is_cpu())].load(Relaxed) == 0 {
        return;
    }
    // The lock lets one thread evict at a time.
    for bound in BOUNDS.lock().iter().filter_map(Weak::upgrade) {
        if bound.binds(device) {
            while bound.is_short_of(bytes) && evict(device) {}
            bound.observe(bytes);
        }
    }
}

/// The same, and then evicts until the allocator has the bytes in blocks of `block_bytes`, which
/// the holes that eviction left may be too small for.
pub(crate) fn make_room_on_accelerator(device: Device, bytes: usize, block_bytes: usize) {
    make_room(device, bytes);
    let mut bounds = SmallVec::<[_; 2]>::from_iter(BOUNDS.lock().iter().filter_map(Weak::upgrade));
    bounds.retain(|bound| bound.binds(device));
    let may_try = !bounds.is_empty() && bounds.iter().all(|bound| bound.may_try(bytes));
    // The trial of a small block comes on top of `bytes`, so it must fit into each margin.
    let small = (bounds.iter().map(|bound| bound.margin())).fold(SMALL_BLOCK, usize::min);
    let in_use = || device.usage().unwrap_or_default().current;
    let fits = || {
        let large = if block_bytes > SMALL_BLOCK { bytes } else { 0 };
        let starts = (0..large).step_by(block_bytes.max(1));
        let sizes = starts.map(|start| block_bytes.min(large - start));
        let blocks = (sizes.chain([small])).map(|size| Storage::allocate(device, size));
        (blocks.collect::<std::result::Result<SmallVec<[_; 4]>, _>>()).is_ok()
    };
    while may_try && !fits() {
        // A failed trial waits for the device, so there should be few.
        let target = in_use().saturating_sub(block_bytes);
        if !evict(device) {
            break;
        }
        while in_use() > target && evict(device) {}
    }
    let are_due = |bound: &Arc<Bound>| bound.holes.lock().are_due(in_use(), bytes, block_bytes);
    if bounds.iter().any(are_due) {
        // With holes, the step may still fit.
        device.empty_cache().ok();
    }
}

pub(super) fn make_room_to_fetch(stored: &OwnedStorage) {
    match binds_an_accelerator() && !stored.device.is_cpu() {
        true => make_room_on_accelerator(stored.device, stored.bytes, stored.bytes),
        false => make_room(stored.device, stored.bytes),
    }
}

/// Lets a bound take back the device's copy of an offloaded storage, as the last thing to evict.
pub(super) fn note_prefetched(stored: &Arc<OwnedStorage>) {
    if binds_an_accelerator() && !stored.device.is_cpu() {
        let (all, stored) = (&mut *PREFETCHED.lock(), Arc::downgrade(stored));
        all.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&stored));
        all.push(stored);
    }
}

/// [`OwnedStorage::get`], for a storage that a bound may have taken back.
pub(crate) fn get_within_bounds(stored: &OwnedStorage) -> Result<Storage> {
    if binds_an_accelerator() {
        stored.refetch(|| make_room_to_fetch(stored));
    }
    stored.get()
}

fn evict(device: Device) -> bool {
    evict_spare(device)
        || caches(device).iter().any(|cache| cache.lock().evict())
        || evict_prefetched(device)
}

fn evict_prefetched(device: Device) -> bool {
    let all = Vec::from_iter(PREFETCHED.lock().iter().filter_map(Weak::upgrade));
    (all.iter().rev()).any(|stored| stored.device == device && stored.drop_fetched())
}

fn evict_spare(device: Device) -> bool {
    caches(device).iter().any(|cache| {
        let cache = &mut *cache.lock();
        cache.ranking.has_spare() && cache.evict()
    })
}

fn caches(device: Device) -> SmallVec<[Arc<Mutex<Cache>>; 2]> {
    let caches = CACHES.lock();
    let caches = caches.iter().filter(|(own, _)| *own == device);
    caches.filter_map(|(_, cache)| cache.upgrade()).collect()
}
