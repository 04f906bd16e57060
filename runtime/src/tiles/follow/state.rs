//! What is known of a call's tiles so far, and the verdict at the end of each.

use tch::Tensor;
use tch_checkpoint_bridge::RawTensor;

use super::footprint::Footprint;
use super::place::{Order, Place};
use super::recipe::Recipe;
use super::refusal::{Cause, Join, Reason};
use super::storages::Storages;

#[derive(Default)]
pub(super) struct State {
    pub(super) storages: Storages,
    pub(super) tile: Tile,
    /// The recipe with which the next tile's is compared.
    pub(super) first_recipe: Option<Recipe>,
    /// How many operators have run. Each one's number names any random draw that it makes.
    pub(super) calls: u64,
}

#[derive(Default)]
pub(super) struct Tile {
    pub(super) recipe: Recipe,
    pub(super) footprint: Footprint,
    /// The closure goes on to its end all the same, since an error from an operator would be a panic.
    pub(super) refusal: Option<Cause>,
    pub(super) is_vouched_for: bool,
    /// Rust code has read a sum over the rows, from which it could decide anything.
    pub(super) has_read_a_sum: bool,
}

impl State {
    /// Whether operators are held against their rules now. Otherwise only their memory and numbers count.
    pub(super) fn checks(&self) -> bool {
        self.tile.recipe.is_followed && !self.tile.is_vouched_for && self.tile.refusal.is_none()
    }

    pub(super) fn refusal(&self) -> Option<Cause> {
        let stands =
            |cause: &Cause| !self.tile.is_vouched_for || cause.reason == Reason::ChangesInput;
        self.tile.refusal.filter(stands)
    }

    pub(super) fn refuse(&mut self, cause: Cause) {
        self.tile.refusal.get_or_insert(cause);
    }

    pub(super) fn check_result(
        &mut self,
        result: &Tensor,
        join: Join,
        dim: i64,
    ) -> Result<(), Cause> {
        if !self.checks() {
            return Ok(());
        }
        let refuse = |operator, reason| Err(Cause { operator, reason });
        let wrong_form = refuse(
            "",
            if join == Join::Rows {
                Reason::NotRows
            } else {
                Reason::NotSum
            },
        );
        let Some(dense) = RawTensor::of(result).dense() else {
            return wrong_form;
        };
        let (layout, count) = (dense.layout(), self.storages.rows);
        let dim = dim.rem_euclid(layout.sizes().len().max(1) as i64) as usize;
        let rows = Order::Rows { inner: 1, count };
        let is_right = match (self.storages.place_of(dense, ""), join) {
            (Place::Mixed(cause), _) => return Err(cause),
            _ if layout.bytes() == 0 => true,
            (Place::Along(own, order), Join::Rows) => {
                own == dim && order.agree(&rows, count).is_some()
            }
            (Place::Shared(shared), Join::Rows) => {
                shared.alike_along(&layout, dim, Some(&rows)) == Some(None)
            }
            (Place::Shared(shared), Join::Sum) => shared.is_zero,
            (Place::Sum | Place::OneRow(_), Join::Sum) => true,
            _ => false,
        };
        if !is_right
            || self
                .storages
                .known_entry(RawTensor::of(result))
                .is_some_and(|entry| entry.has_positions)
        {
            return wrong_form;
        }
        if !self.storages.were_visited_equally() {
            return refuse("", Reason::ChosenByRust);
        }
        // Experts read how many tokens each has, and only to slice them.
        if self.tile.has_read_a_sum && !self.tile.recipe.has_routed {
            return refuse("", Reason::ReadsSum);
        }
        Ok(())
    }

    pub(super) fn check_recipe(&mut self) -> Result<(), Cause> {
        let recipe = std::mem::take(&mut self.tile.recipe);
        match &mut self.first_recipe {
            Some(first) => first.compare(recipe),
            None => {
                self.first_recipe = Some(recipe);
                Ok(())
            }
        }
    }
}
