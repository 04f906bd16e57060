//! What a closure takes in memory, in tiles and whole, and what each thread remembers of that.

use std::cell::RefCell;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use tch::Kind;

use super::follow::{Footprint, Join};
use super::gates::WeightGradients;
use super::sums::MOST_NARROW_TERMS;
use crate::base::site::SiteId;

/// A site remembers this many shapes. Among lengths that are drawn at random, a call is then longer than
/// all that are remembered, and has to measure, about once in as many calls.
const MOST_SHAPES: usize = 64;

/// The first three figures are bytes for each element of the first input.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    /// All that forward makes.
    made: f64,
    /// The peak of plain code.
    plain_peak: f64,
    /// The result and the inputs' gradients, which are whole however small the tiles are.
    whole: f64,
    weights: WeightGradients,
}

impl Cost {
    /// The cost that a tile of so many `elements` has shown.
    pub(super) fn new(
        footprint: Footprint,
        whole_bytes: usize,
        weights: WeightGradients,
        elements: usize,
    ) -> Self {
        let share = |bytes: usize| bytes as f64 / elements.max(1) as f64;
        Self {
            made: share(footprint.made),
            plain_peak: share(footprint.peak),
            whole: share(whole_bytes),
            weights,
        }
    }

    /// One site may run layers of several sizes, and the largest counts.
    pub(super) fn max(self, other: Self) -> Self {
        Self {
            made: self.made.max(other.made),
            plain_peak: self.plain_peak.max(other.plain_peak),
            whole: self.whole.max(other.whole),
            weights: if self.weights.all >= other.weights.all {
                self.weights
            } else {
                other.weights
            },
        }
    }

    pub(super) fn made_bytes(&self, elements: usize) -> usize {
        (self.made * elements as f64).round() as usize
    }

    /// This errs on the low side.
    pub(super) fn plain_peak(&self, elements: usize) -> usize {
        (self.plain_peak * elements as f64) as usize
    }

    /// The peak of a call on so many `elements`, in tiles of `tile_elements`. This errs on the high side.
    pub(super) fn tiled_peak(&self, join: Join, elements: usize, tile_elements: usize) -> usize {
        let weights = self.weights;
        let is_wide = elements.div_ceil(tile_elements.max(1)) > MOST_NARROW_TERMS
            && weights.wide > weights.all;
        let totals = if is_wide { weights.wide } else { weights.all };
        // A sum takes all of a tile's gradients at once. Otherwise they come singly, and each is widened.
        let terms = match join {
            Join::Sum => weights.all,
            Join::Rows if is_wide => weights.largest + weights.largest_wide,
            Join::Rows => weights.largest,
        };
        let tile = (self.made + self.plain_peak) * tile_elements as f64;
        totals + terms + (tile + self.whole * elements as f64) as usize
    }
}

/// The calls whose costs say something about each other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CallClass {
    pub(super) site: SiteId,
    pub(super) has_gradients: bool,
    pub(super) kind: Kind,
    /// The size of the first input's last dimension, unless the rows lie there.
    pub(super) width: i64,
}

struct Remembered {
    length: i64,
    elements: usize,
    cost: Cost,
}

// Each thread has its own, so that its tiles do not depend on what other threads ran first.
thread_local!(static COSTS: RefCell<FxHashMap<CallClass, VecDeque<Remembered>>> = RefCell::default());

impl CallClass {
    /// The cost of the shortest earlier call that was no shorter. A shorter call would not do, since a
    /// row of attention's queries costs more as the keys grow.
    pub(super) fn recall(&self, length: i64, elements: usize) -> Option<Cost> {
        let found = COSTS.try_with(|costs| {
            let costs = costs.borrow();
            let longer = costs.get(self)?.iter().filter(|call| call.length >= length);
            Some(
                longer
                    .min_by_key(|call| (call.length, call.elements != elements))?
                    .cost,
            )
        });
        found.ok()?
    }

    pub(super) fn remember(self, length: i64, elements: usize, mut cost: Cost) {
        let remember = |costs: &RefCell<FxHashMap<_, VecDeque<Remembered>>>| {
            let mut costs = costs.borrow_mut();
            let calls = costs.entry(self).or_default();
            let same = calls
                .iter()
                .position(|call| call.length == length && call.elements == elements);
            if let Some(earlier) = same.and_then(|index| calls.remove(index)) {
                cost = cost.max(earlier.cost);
            }
            if calls.len() == MOST_SHAPES {
                calls.pop_front();
            }
            calls.push_back(Remembered {
                length,
                elements,
                cost,
            });
        };
        COSTS.try_with(remember).ok();
    }
}
