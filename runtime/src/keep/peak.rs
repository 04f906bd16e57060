//! The limit of `peak`. It holds by evicting before each allocation.
//!
//! The CPU's allocator calls [`make_room`] itself. An accelerator's allocator gives no notice, so there
//! [`reserve`](super::reserve) estimates what each operator will take. [`Room`] says how much is too
//! much, and [`recovery`](super::recovery) deals with the allocations that fail all the same.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tch_checkpoint_bridge::{self as bridge, Device, Usage};
use tch_checkpoint_policy::Peak;

use super::allocator::use_expandable_segments;
use super::cache_set::CacheSet;
use super::evictable::{Evictable, Holding};
use super::gauge::Gauge;
use super::room::{Need, Room};
use crate::base::lock::{EVICTION, LeafLock, Lock, debug_assert_may_lock};
use crate::base::size::size;
use crate::base::trace::trace;
use crate::report::PeakUse;

/// The limits of all steps that are alive, oldest first.
static LIMITS: Lock<Vec<Weak<PeakLimit>>, EVICTION> = Lock::new(Vec::new());
/// How many of those are in force. An allocation looks at these first, and mostly at nothing else.
static IN_FORCE_ON_CPU: AtomicUsize = AtomicUsize::new(0);
static IN_FORCE_ON_ACCELERATORS: AtomicUsize = AtomicUsize::new(0);
static HAS_BEEN_ON_AN_ACCELERATOR: AtomicBool = AtomicBool::new(false);

/// One step's `peak` on one device.
pub(super) struct PeakLimit {
    pub(super) device: Device,
    evictable: &'static Evictable,
    state: LeafLock<Readings>,
    is_in_force: AtomicBool,
    is_in_backward: AtomicBool,
    /// How many tapes have a [`PeakLimitInUse`] of it.
    tapes: AtomicUsize,
}

struct Readings {
    gauge: Gauge,
    room: Room,
    /// The most that the step has added.
    highest: usize,
    /// The most that it may have added within a kernel, which an accelerator does not always show.
    highest_with_temporaries: usize,
    /// The most that the step needed on an accelerator beside its caches, since this was last taken.
    uncached_need: usize,
    /// The most that the step needed beside the values that wait for backward, since this was last taken.
    /// It is tracked only for tapes that move values.
    working_set: Option<usize>,
    /// What the step had added when a backward pass ended, in case its graph has another.
    added_after_backward: Option<usize>,
    /// What the latest operator was expected to take.
    last_need: Need,
    /// At some time the step was short of room, and had nothing left to evict.
    was_exhausted: bool,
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
    pub(super) fn new(option: Peak, mut gauge: Gauge) -> bridge::Result<Arc<Self>> {
        let (device, evictable) = (gauge.device, Evictable::on(gauge.device));
        use_expandable_segments(device);
        // What graphs from earlier steps keep can be evicted for this one, so it counts as added.
        gauge.start = gauge.start.saturating_sub(evictable.caches.bytes());
        let state = Readings {
            room: Room::new(option, &gauge)?,
            gauge,
            highest: 0,
            highest_with_temporaries: 0,
            uncached_need: 0,
            working_set: None,
            added_after_backward: None,
            last_need: Need::default(),
            was_exhausted: false,
        };
        let limit = Arc::new(Self {
            device,
            evictable,
            state: LeafLock::new(state),
            is_in_force: AtomicBool::new(false),
            is_in_backward: AtomicBool::new(false),
            tapes: AtomicUsize::new(0),
        });
        HAS_BEEN_ON_AN_ACCELERATOR.fetch_or(!device.is_cpu(), Relaxed);
        let mut limits = LIMITS.lock();
        limits.retain(|other| other.strong_count() > 0);
        limits.push(Arc::downgrade(&limit));
        Ok(limit)
    }

    pub(super) fn caches(&self) -> &CacheSet {
        &self.evictable.caches
    }

    pub(super) fn set_in_backward(&self, is_in_backward: bool) {
        let mut state = self.state.lock();
        if !is_in_backward {
            state.added_after_backward = Some(state.gauge.added(0));
        } else if let Some(added) = state.added_after_backward.take() {
            let start = state.gauge.start;
            state.gauge.resume(added);
            let taken = state.gauge.start - start;
            state.room.note_taken_by_others(taken);
        }
        drop(state);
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

    fn is_in_force(&self) -> bool {
        self.is_in_force.load(Relaxed)
    }

    /// What the step can count on.
    pub(super) fn room(&self) -> usize {
        self.state.lock().room.bytes()
    }

    /// Raises the limit by a quarter if it can, because replay has run in circles for lack of memory.
    pub(super) fn widen(&self) {
        let room = &mut self.state.lock().room;
        if room.can_be_exceeded() {
            let bytes = room.bytes().saturating_add(room.bytes() / 4 + 1);
            trace!("raise the peak to {}", size(bytes));
            room.note_unavoidable(bytes);
        }
    }

    /// The most that the step has added so far.
    pub(super) fn highest_added(&self) -> usize {
        self.observe(Need::default());
        let state = self.state.lock();
        let mut highest_bytes = state.highest;
        // If the limit is too low in any case, the figure that was measured is the one to give.
        if !state.was_exhausted {
            highest_bytes = highest_bytes.max(state.highest_with_temporaries);
        }
        highest_bytes
    }

    pub(super) fn used(&self) -> PeakUse {
        let highest_added = self.highest_added();
        self.state.lock().room.used(highest_added)
    }

    /// Whether the step has been short of room with nothing left to evict.
    pub(super) fn was_exhausted(&self) -> bool {
        self.state.lock().was_exhausted
    }

    pub(super) fn take_uncached_need(&self) -> usize {
        std::mem::take(&mut self.state.lock().uncached_need)
    }

    pub(super) fn watch_working_set(&self) {
        self.state.lock().working_set.get_or_insert(0);
    }

    pub(super) fn take_working_set(&self) -> usize {
        self.state.lock().working_set.replace(0).unwrap_or(0)
    }

    /// What the step can add before optional values are evicted.
    pub(super) fn room_for_optional(&self) -> usize {
        self.state.lock().room.without_eviction()
    }

    /// Whether an earlier step with an input no larger than this one's had to evict. Optional values
    /// count only with `counts_optional`.
    pub(super) fn expects_pressure(&self, counts_optional: bool) -> bool {
        let input_bytes = self.state.lock().gauge.input_bytes;
        let smallest = self.evictable.pressed_from.lock()[usize::from(counts_optional)];
        smallest.is_some_and(|smallest| smallest <= input_bytes)
    }

    pub(super) fn note_pressure(&self, counts_optional: bool, is_pressed: bool) {
        let input_bytes = self.state.lock().gauge.input_bytes;
        let smallest = &mut self.evictable.pressed_from.lock()[usize::from(counts_optional)];
        if is_pressed {
            *smallest = Some(smallest.map_or(input_bytes, |known| known.min(input_bytes)));
        } else {
            smallest.take_if(|known| *known <= input_bytes);
        }
    }

    /// Lasting memory of this size has moved to the host, so the step has that much more room.
    pub(super) fn note_lasting_gone(&self, bytes: usize) {
        let state = &mut *self.state.lock();
        let bytes = bytes.min(state.gauge.start);
        state.gauge.start -= bytes;
        state.room.note_given_by_others(bytes);
    }

    pub(super) fn is_nearly_reserved(&self, usage: Usage, bytes: usize) -> bool {
        self.state.lock().room.is_nearly_reserved(usage, bytes)
    }

    /// An operator has just freed this much, all of which it may have had at one time.
    pub(super) fn note_temporaries(&self, bytes: usize) {
        let usage = self.device.usage().unwrap_or_default();
        let at_most = usage.peak.min(usage.current.saturating_add(bytes));
        let state = &mut *self.state.lock();
        let added = at_most.saturating_sub(state.gauge.start);
        state.highest_with_temporaries = state.highest_with_temporaries.max(added);
    }

    /// An allocation has failed, and values have been evicted for it.
    pub(super) fn note_failure(&self, has_evicted_essentials: bool) {
        let state = &mut *self.state.lock();
        let added = state.gauge.added(0);
        let fitting = has_evicted_essentials.then(|| added.saturating_add(state.last_need.least));
        state.room.note_failure(added, fitting);
    }

    pub(super) fn teach_later_steps(&self) {
        let mut state = self.state.lock();
        let highest = state.highest;
        let experience = state.room.take_experience(highest);
        drop(state);
        if let Some(experience) = experience {
            experience.teach_later_steps();
        }
    }

    /// Forward is in a layer, and evicts the spare values that would have to go soon in any case.
    pub(super) fn leave_room_for_later(&self) {
        let is_tight = || {
            let state = &mut *self.state.lock();
            state.room.is_tight_for_later(state.gauge.added(0))
        };
        while is_tight() && self.caches().evict_spare() {}
    }

    fn make_room(&self, need: Need) {
        let has_read = {
            let state = &mut *self.state.lock();
            state.last_need = need;
            state.room.read_resident_size(&state.gauge, need.least)
        };
        while self.evict_for(need) {}
        if has_read {
            self.state.lock().room.trim_pool(need.least);
        }
        self.observe(need);
    }

    /// Evicts what comes next if the need calls for that, and says whether it did.
    fn evict_for(&self, need: Need) -> bool {
        let state = self.state.lock();
        let added = state.gauge.added(0);
        let is_short = state.room.is_short(added, need);
        let is_tight = is_short || state.room.is_tight(added, need);
        drop(state);
        if is_tight && self.caches().evict_optional() {
            let state = &mut *self.state.lock();
            state
                .room
                .note_evicted_optional(added.saturating_sub(state.gauge.added(0)));
            return true;
        }
        if !is_short {
            return false;
        }
        if self.evictable.move_essential() || self.move_lasting(need) {
            return true;
        }
        let has_evicted = self.evictable.drop_essential();
        let mut state = self.state.lock();
        state.room.has_lost_essentials |= has_evicted;
        state.was_exhausted |= !has_evicted;
        has_evicted
    }

    /// If the device itself is short, moves lasting memory off it until the usual margin is free.
    fn move_lasting(&self, need: Need) -> bool {
        let holds = |test: fn(&Room, usize, Need) -> bool| {
            let state = self.state.lock();
            test(&state.room, state.gauge.added(0), need)
        };
        if !holds(Room::is_short_of_device) {
            return false;
        }
        let mut has_moved = false;
        while holds(Room::is_tight)
            && let Some(bytes) = self.evictable.reclaim(Holding::Lasting)
        {
            self.note_lasting_gone(bytes);
            has_moved = true;
        }
        has_moved
    }

    /// Notes the memory in use before this need is met.
    fn observe(&self, need: Need) {
        if self.state.lock().working_set.is_some() {
            let idle_bytes = self.caches().idle_bytes();
            let state = &mut *self.state.lock();
            let bytes = state.gauge.added(need.most).saturating_sub(idle_bytes);
            state.working_set = state.working_set.max(Some(bytes));
        }
        if self.device.is_cpu() {
            let state = &mut *self.state.lock();
            state.note_added(state.gauge.added(need.least));
            return;
        }
        let cached_bytes = self.caches().bytes();
        let state = &mut *self.state.lock();
        // On an accelerator the need is only an estimate, so it is not yet a peak.
        let added = state.gauge.read();
        state.note_added(added.highest);
        let uncached_need = added
            .now
            .saturating_add(need.most)
            .saturating_sub(cached_bytes);
        state.uncached_need = state.uncached_need.max(uncached_need);
        state.room.watch_allocator(self.device, added.usage);
    }
}

impl Readings {
    fn note_added(&mut self, bytes: usize) {
        self.highest = self.highest.max(bytes);
        if self.was_exhausted {
            self.room.note_unavoidable(bytes);
        }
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

/// Whether an accelerator has ever had a `peak`. From then on, an operator that runs out of memory
/// there is tried again, between steps too.
pub(crate) fn guards_an_accelerator() -> bool {
    HAS_BEEN_ON_AN_ACCELERATOR.load(Relaxed)
}

/// Runs `action` on the limits of `device` that are alive, oldest first. No other thread evicts meanwhile.
pub(super) fn with_limits<T>(device: Device, action: impl FnOnce(&[Arc<PeakLimit>]) -> T) -> T {
    let all = LIMITS.lock();
    let alive = all.iter().filter_map(Weak::upgrade);
    let limits: SmallVec<[_; 2]> = alive.filter(|limit| limit.device == device).collect();
    action(&limits)
}

/// Those of the limits that bound what is running now.
pub(super) fn in_force(limits: &[Arc<PeakLimit>]) -> impl Iterator<Item = &Arc<PeakLimit>> {
    limits.iter().filter(|limit| limit.is_in_force())
}

/// Evicts until the need fits within every limit on `device`, or until nothing is left to evict.
pub(crate) fn make_room(device: Device, need: Need) {
    // Even with no limit in force, a debug build finds code that allocates under a later lock.
    debug_assert_may_lock(EVICTION);
    if count_in_force(device).load(Relaxed) == 0 {
        return;
    }
    with_limits(device, |limits| {
        for limit in in_force(limits) {
            limit.make_room(need);
        }
    });
}
