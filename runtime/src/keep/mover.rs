//! When a tape copies its values off the device in forward, and when it fetches them in backward.

use std::sync::Arc;

use tch_checkpoint_bridge::Storage;

use super::cache::SharedCache;
use super::destination::Destination;
use super::moves::Fetch;
use super::peak::PeakLimit;
use crate::graph::ValueId;

pub(super) struct Mover {
    destination: Arc<dyn Destination>,
    /// The last step of this size was short of memory, so this one copies from its start.
    expects_pressure: bool,
    /// How many cuts forward has made, each of which ends a layer or as much work.
    layers: u64,
    working_set: WorkingSet,
}

/// What backward takes beside the values that wait for it. Fetching ahead must leave that much, since a
/// value that is evicted again has cost its copy for nothing.
#[derive(Default)]
struct WorkingSet {
    /// The most during each of the last three layers' times, the present one first.
    peaks: [usize; 3],
    next_layer_at: u64,
}

impl Mover {
    pub(super) fn new(destination: Arc<dyn Destination>, limit: &PeakLimit) -> Self {
        limit.watch_working_set();
        Self {
            expects_pressure: limit.expects_pressure(destination.takes_optional_values()),
            destination,
            layers: 0,
            working_set: WorkingSet::default(),
        }
    }

    pub(super) fn count_cut(&mut self) {
        self.layers += 1;
    }

    /// Gives the link the best values that have no copy, for as long as it has time for them.
    pub(super) fn copy_ahead(&self, cache: &SharedCache) {
        if self.expects_pressure || cache.lock().is_pressed() {
            cache.lock().copy_ahead(self.layers);
        }
    }

    /// Backward has come to the operator that made `position`. Fetches what the next layer's time needs.
    pub(super) fn fetch_ahead(
        &mut self,
        cache: &SharedCache,
        limit: &PeakLimit,
        position: ValueId,
    ) {
        let Some((now, backward_time)) = cache.lock().with_moves(|moves| {
            moves.link.reach(position);
            (moves.link.now(), moves.link.backward_time())
        }) else {
            return;
        };
        let layer_time = backward_time / self.layers.max(1);
        let needed = self
            .working_set
            .predict(limit.take_working_set(), now, layer_time);
        let room = limit.room_for_optional().saturating_sub(needed);
        let next = || {
            cache
                .lock()
                .with_moves(|moves| moves.next_to_fetch(layer_time, room))
        };
        while let Some(Some(fetch)) = next() {
            fetch.moved.start_fetch();
        }
    }

    /// Tells later steps whether this one was short of memory.
    pub(super) fn end_backward(&self, cache: &SharedCache, limit: &PeakLimit) {
        let is_pressed = cache.lock().is_pressed();
        limit.note_pressure(self.destination.takes_optional_values(), is_pressed);
    }
}

/// A value that has been moved, unless it is better replayed or cannot be fetched.
pub(super) fn fetch(cache: &SharedCache, value: ValueId) -> Option<Storage> {
    let Fetch { owned, moved } = cache.lock().with_moves(|moves| moves.use_now(value))??;
    moved.start_fetch();
    let storage = owned.get().ok();
    if storage.is_none() {
        cache.lock().remove(value);
    }
    storage
}

impl WorkingSet {
    /// What the next layer will take, given the `latest` peak. It grows by each layer's gradients.
    fn predict(&mut self, latest: usize, now: u64, layer_time: u64) -> usize {
        // The first reading is of forward and the loss.
        if self.next_layer_at > 0 {
            self.peaks[0] = self.peaks[0].max(latest);
        }
        if now >= self.next_layer_at {
            self.peaks = [0, self.peaks[0], self.peaks[1]];
            self.next_layer_at = now + layer_time;
        }
        let [present, last, before] = self.peaks;
        let growth = if before > 0 {
            last.saturating_sub(before)
        } else {
            0
        };
        present.max(last + growth)
    }
}
