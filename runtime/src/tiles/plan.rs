//! How many rows each tile of a call gets.
//!
//! The policy option `tile` says so if it is set. Otherwise the rows follow from the closure's cost, which
//! each tile measures. A call whose cost is not known yet begins with a small tile. If tiles would not
//! lower the peak, all the rows that are left are one tile.
//!
//! The tiles of a call never all have one size, since the check of the rows compares two sizes.

use std::ops::Range;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::is_grad_enabled;

use super::cost::{CallClass, Cost};
use super::follow::Join;
use super::tiling::{FEWEST_TOKENS, Tiling};
use crate::engine::context::is_intercepted;

/// Where the largest tiles that may be used would not lower the peak, a half and a quarter are tried.
/// Still smaller ones would spend their time on adding up the weights' gradients.
const DIVISORS: [i64; 3] = [1, 2, 4];
/// Tiles must be expected to save this share of the peak, which covers the error of the estimates.
const LEAST_SAVING_SHARE: usize = 8;
/// The check cannot follow a single row. So the first tile has at least two, and so has any tile that comes
/// after a tile of one row.
const FEWEST_FOLLOWED_ROWS: i64 = 2;

pub(super) struct Plan {
    join: Join,
    length: i64,
    /// How many elements of the first input are in a row.
    row_elements: usize,
    fewest_rows: i64,
    tile_bytes: usize,
    chosen_rows: Option<i64>,
    /// A reentrant layer has none, because its two runs must have the same tiles.
    class: Option<CallClass>,
    measured: Option<Cost>,
    /// The rows of a usual tile, once they are known.
    rows: Option<i64>,
    /// The rows of each tile so far.
    tiles: Vec<i64>,
    next_row: i64,
}

impl Plan {
    pub(super) fn new(tiling: &Tiling, join: Join, inputs: &[&Tensor]) -> Result<Self, TchError> {
        let input = inputs[0];
        let (shape, length) = (input.size(), tiling.length);
        let row_elements = input.numel() / length.max(1) as usize;
        let is_last_dim = tiling.dim_of(input) as usize + 1 == shape.len();
        let width = if is_last_dim {
            1
        } else {
            shape[shape.len() - 1].max(1)
        };
        let tokens_in_a_row = (row_elements / width as usize).max(1);
        let class = CallClass {
            site: tiling.site.id,
            has_gradients: is_grad_enabled(),
            kind: input.f_kind()?,
            width,
        };
        let mut plan = Self {
            join,
            length,
            row_elements,
            fewest_rows: FEWEST_TOKENS.div_ceil(tokens_in_a_row) as i64,
            tile_bytes: tiling.tile_bytes(input),
            chosen_rows: tiling.chosen_rows(),
            class: (!is_intercepted()).then_some(class),
            measured: None,
            rows: None,
            tiles: Vec::new(),
            next_row: 0,
        };
        // The rows of an empty input cannot be followed.
        if inputs.iter().any(|input| input.numel() == 0) {
            plan.chosen_rows = Some(length);
        }
        let recalled = plan
            .class
            .as_ref()
            .and_then(|class| class.recall(length, input.numel()));
        plan.rows = plan
            .chosen_rows
            .or(recalled.map(|cost| plan.rows_for(&cost)));
        Ok(plan)
    }

    /// The rows of the next tile. An empty input has one tile.
    pub(super) fn next_tile(&mut self) -> Option<Range<i64>> {
        let (start, left) = (self.next_row, self.length - self.next_row);
        if left == 0 && !self.tiles.is_empty() {
            return None;
        }
        let mut usual = self
            .rows
            .unwrap_or(self.fewest_rows.max(FEWEST_FOLLOWED_ROWS));
        // What experts do depends on the values, so one followed tile is too few to judge them by.
        if self.tiles.last() == Some(&1) {
            usual = usual.max(FEWEST_FOLLOWED_ROWS);
        }
        let usual = usual.min(left);
        let mut candidates = [0, 1, -1, -2, 2]
            .into_iter()
            .map(|change| (usual + change).min(left));
        let rows = candidates
            .find(|rows| self.suits(*rows, usual, left - rows))
            .unwrap_or(usual);
        self.tiles.push(rows);
        self.next_row += rows;
        Some(start..self.next_row)
    }

    /// Whether the next tile may have so many `rows`, after which there are `rest` for `usual` tiles.
    fn suits(&self, rows: i64, usual: i64, rest: i64) -> bool {
        // Code such as `squeeze` treats a single row differently, so none is left over if that can be helped.
        if rows < 1 || (usual > FEWEST_FOLLOWED_ROWS && (rest == 1 || rows == 1)) {
            return false;
        }
        let last_differs = rest % usual != 0;
        match self.tiles[..] {
            [] if rest == 0 || self.rows.is_none() => true,
            [] => rows != usual || last_differs,
            [first] => rows != first || last_differs,
            _ => true,
        }
    }

    /// The tile that has just run has shown this cost. The first one sets the rows of the others.
    pub(super) fn note(&mut self, cost: Cost) {
        self.measured = Some(self.measured.map_or(cost, |before| before.max(cost)));
        if self.tiles.len() == 1 && self.chosen_rows.is_none() {
            self.rows = Some(self.rows_for(&cost));
        }
    }

    /// About how many tiles there are in all. This is known once the first has run.
    pub(super) fn count(&self) -> usize {
        let left = (self.length - self.next_row) as usize;
        self.tiles.len() + left.div_ceil(self.rows.unwrap_or(1).max(1) as usize)
    }

    /// Whether it is known that the closure is best run on all the rows at once.
    pub(super) fn prefers_whole(&self) -> bool {
        self.rows.is_some_and(|rows| rows >= self.length)
    }

    pub(super) fn finish(self) {
        if let (Some(class), Some(cost), 1..) = (self.class, self.measured, self.row_elements) {
            class.remember(self.length, self.length as usize * self.row_elements, cost);
        }
    }

    fn rows_for(&self, cost: &Cost) -> i64 {
        let elements = |rows: i64| rows as usize * self.row_elements;
        let fitting = (self.tile_bytes / cost.made_bytes(self.row_elements).max(1)).max(1);
        let most_rows = (1_i64 << fitting.ilog2()).max(self.fewest_rows);
        // What autograd saves is not known in a reentrant layer, and so neither is the plain peak.
        if most_rows >= self.length || self.class.is_none() {
            return most_rows;
        }
        let plain_peak = cost.plain_peak(elements(self.length));
        let wanted_peak = plain_peak - plain_peak / LEAST_SAVING_SHARE;
        let mut candidates = DIVISORS
            .into_iter()
            .map(|divisor| (most_rows / divisor).max(self.fewest_rows));
        let lowers_peak = |rows: &i64| {
            cost.tiled_peak(self.join, elements(self.length), elements(*rows)) <= wanted_peak
        };
        candidates.find(lowers_peak).unwrap_or(self.length)
    }
}
