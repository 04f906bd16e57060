//! What a tape holds for the sake of replay, beside what the plain run would hold in its place.

use rustc_hash::{FxHashMap, FxHashSet};
use tch_checkpoint_bridge::StorageId;

use crate::base::work;
use crate::record::tape::{Source, Tape};

/// A tape's balance at one time, which is carried on through the writes that follow.
pub(super) struct Exposure {
    /// The tape's `saved_and_dropped` at that time.
    counted_at: usize,
    /// The saved values that the plain run would have in memory, and that replay makes instead.
    plain_bytes: usize,
    /// The inputs that only replay needs.
    input_bytes: usize,
    /// The old bytes of storages that were written after replay came to depend on them.
    copied_bytes: usize,
    /// The weights and buffers that replay reads and that have not been written, with their sizes.
    unwritten: FxHashMap<StorageId, usize>,
    /// The size of those among them that are trained.
    trained_bytes: usize,
}

impl Exposure {
    pub(super) fn of(tape: &Tape) -> Self {
        let mut exposure = Self {
            counted_at: tape.saved_and_dropped(),
            plain_bytes: 0,
            input_bytes: 0,
            copied_bytes: 0,
            unwritten: FxHashMap::default(),
            trained_bytes: 0,
        };
        work::count(tape.sources.len());
        // Each region has a value of its own for a storage that several of them hold.
        let mut counted = FxHashSet::default();
        for (source, value) in tape.sources.iter().zip(&tape.graph.values) {
            let Source::Held(hold) = source else {
                if value.saved > 0 {
                    exposure.plain_bytes += value.bytes;
                }
                continue;
            };
            if !counted.insert(hold.state_id()) {
                continue;
            }
            let buffer = &hold.moment.buffer;
            if !hold.moment.is_current() {
                exposure.copied_bytes += hold.copied_bytes();
            } else if !buffer.is_activation() {
                exposure.unwritten.insert(buffer.id(), value.bytes);
                if buffer.is_trained {
                    exposure.trained_bytes += value.bytes;
                }
            } else if !buffer.is_saved() {
                exposure.input_bytes += value.bytes;
            }
        }
        exposure
    }

    /// Whether the tape has changed enough to be counted again.
    ///
    /// A forward under way changes it with each region. Waiting until it has doubled keeps the time
    /// linear where a weight is written between every two regions.
    pub(super) fn is_outdated(&self, tape: &Tape) -> bool {
        if tape.is_closed() {
            tape.saved_and_dropped() > self.counted_at
        } else {
            tape.saved_and_dropped() > 2 * self.counted_at
        }
    }

    pub(super) fn has_copies(&self) -> bool {
        self.copied_bytes > 0
    }

    /// Counts the copy that a write to this storage takes, if replay reads the storage.
    ///
    /// An optimiser that writes one trained weight is about to write them all. They are counted
    /// together, so that none is copied for a tape that the last would settle.
    pub(super) fn count_copy(&mut self, storage: StorageId, is_trained: bool) {
        match self.unwritten.remove(&storage) {
            Some(_) if is_trained => self.copied_bytes += std::mem::take(&mut self.trained_bytes),
            Some(bytes) => self.copied_bytes += bytes,
            None => {}
        }
    }

    /// Whether copies make the tape hold more than the plain run does.
    pub(super) fn exceeds_plain(&self) -> bool {
        self.has_copies() && self.copied_bytes + self.input_bytes > self.plain_bytes
    }
}
