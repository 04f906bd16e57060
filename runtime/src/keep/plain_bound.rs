//! Keeps a forward under `peak` from holding more than the plain run would, however much room there is.
//!
//! The plain run holds what autograd saves. A cache also has values that it does not save: those that
//! wait in the window, and cuts. They must be paid for with saved values that are let go.

use super::cache::SharedCache;
use super::forward::Forward;
use super::ranking::Class;
use crate::graph::ValueId;
use crate::storage::account::{ByteCounts, Column};

/// A value whose last reader comes within this many values of it only passes from one operator to
/// the next, and is no use as a cut. A batch norm has the most outputs of the common operators, which
/// is five with its statistics, and a residual connection spans at least eight.
const PASSING_REACH: usize = 6;

#[derive(Default)]
pub(super) struct PlainBound {
    /// The window's values that autograd had not saved, and the user's code still had, at the last look.
    unsaved: Vec<ValueId>,
}

impl PlainBound {
    pub(super) fn add(&mut self, values: impl Iterator<Item = ValueId>) {
        self.unsaved.extend(values);
    }

    /// Forgets the values that have been ranked.
    pub(super) fn forget_ranked(&mut self, cache: &SharedCache) {
        let cache = cache.lock();
        self.unsaved
            .retain(|value| cache.ranking().class(*value) == Some(Class::Working));
    }

    /// Lets go of passing values, if the step holds more than autograd saved. Returns the bytes of the
    /// unsaved values that the user's code has, and that the plain run therefore has too.
    pub(super) fn drop_passing(
        &mut self,
        cache: &SharedCache,
        forward: Forward<'_>,
        step: &ByteCounts,
    ) -> usize {
        if excess(step) == 0 {
            return 0;
        }
        let mut bytes_in_use = 0;
        for value in std::mem::take(&mut self.unsaved) {
            let made = &forward.graph.values[value];
            if made.saved_count > 0 || cache.lock().ranking().class(value) != Some(Class::Working) {
                continue;
            }
            if forward.is_in_use(value) {
                bytes_in_use += made.bytes;
                self.unsaved.push(value);
            } else if made.last_read <= value + PASSING_REACH {
                cache.lock().remove(value);
            }
        }
        bytes_in_use
    }

    /// Evicts spare values too, until the step holds no more than the plain run. That costs replays, so
    /// it is done only at the end of a segment, when most of the window's excess has gone by itself.
    pub(super) fn enforce(&mut self, cache: &SharedCache, forward: Forward<'_>, step: &ByteCounts) {
        let bytes_in_use = self.drop_passing(cache, forward, step);
        while excess(step) > bytes_in_use && cache.lock().evict_spare() {}
    }
}

fn excess(step: &ByteCounts) -> usize {
    step.on_device().saturating_sub(step.of(Column::Saved))
}
