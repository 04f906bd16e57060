//! What a tape holds for the sake of replay, beside what the plain run would hold in its place.

use rustc_hash::{FxHashMap, FxHashSet};
use tch_checkpoint_bridge::StorageId;

use crate::base::work;
use crate::storage::tracked::TrackedStorage;
use crate::tape::{Source, Tape};

/// A tape's balance at one time, which is carried on through the writes that follow.
pub(super) struct Exposure {
    /// The tape's [`changes`] at that time.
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

/// A count that grows whenever autograd saves a tensor on the tape, or lets go of one.
fn changes(tape: &Tape) -> usize {
    tape.graph.saved.len() + tape.dropped_saved
}

impl Exposure {
    pub(super) fn of(tape: &Tape) -> Self {
        let mut exposure = Self {
            counted_at: changes(tape),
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
            let Source::Held(held) = source else {
                if value.saved_count > 0 {
                    exposure.plain_bytes += value.bytes;
                }
                continue;
            };
            if !counted.insert(held.identity()) {
                continue;
            }
            let tracked = &held.version.tracked;
            if !held.version.is_current() {
                exposure.copied_bytes += held.copied_bytes();
            } else if !tracked.is_activation() {
                exposure.unwritten.insert(tracked.id, value.bytes);
                if tracked.is_trained {
                    exposure.trained_bytes += value.bytes;
                }
            } else if !tracked.has_savers() {
                exposure.input_bytes += value.bytes;
            }
        }
        exposure
    }

    /// Whether the tape has changed enough to be counted again.
    ///
    /// A forward under way changes it with each region. Waiting until it has doubled keeps the time
    /// linear where a weight is written between every two regions.
    pub(super) fn is_outdated(&self, tape: &Tape, is_in_forward: bool) -> bool {
        if is_in_forward {
            changes(tape) > 2 * self.counted_at
        } else {
            changes(tape) > self.counted_at
        }
    }

    pub(super) fn has_copies(&self) -> bool {
        self.copied_bytes > 0
    }

    /// Counts the copy that a write to this storage takes, if replay reads the storage.
    ///
    /// An optimiser that writes one trained weight is about to write them all. They are counted
    /// together, so that none is copied for a tape that the last would settle.
    pub(super) fn count_copy(&mut self, written: &TrackedStorage) {
        let Some(bytes) = self.unwritten.remove(&written.id) else {
            return;
        };
        if written.is_trained {
            self.copied_bytes += std::mem::take(&mut self.trained_bytes);
        } else {
            self.copied_bytes += bytes;
        }
    }

    /// Whether copies make the tape hold more than the plain run does.
    pub(super) fn exceeds_plain(&self) -> bool {
        self.has_copies() && self.copied_bytes + self.input_bytes > self.plain_bytes
    }
}
