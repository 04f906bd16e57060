//! All that a tile's rows were combined with, which must be the same in every tile of a call.
//!
//! A recipe is a set and not a sequence, because libtorch picks its kernels by the sizes.

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::Layout;

use super::infer::Aligned;
use super::place::{Order, Place};
use super::refusal::{Cause, Reason};
use super::rules::tables;
use super::shared::hash;
use super::step::Step;

/// Hashes, each with the first operator that used it.
type Ingredients = FxHashMap<u64, &'static str>;

#[derive(Default)]
pub(super) struct Recipe {
    /// The numbers that went into floating-point results.
    numbers: Ingredients,
    /// Those that went into other results, such as an expert's own number.
    whole_numbers: Ingredients,
    /// The operators that work on each element, but for those that libtorch adds by itself.
    operators: Ingredients,
    tensors: Ingredients,
    /// Which parts of the shared tensors were used.
    parts: Ingredients,
    /// The random draws that all rows had in common.
    draws: Ingredients,
    /// Rust code has read a number that depends on the rows, so it may have taken a branch.
    pub(super) has_read: bool,
    pub(super) has_routed: bool,
    /// The rows were followed. Otherwise the recipe also has what lay along them, or met only a list.
    pub(super) is_followed: bool,
}

impl Recipe {
    pub(super) fn add(&mut self, step: &Step, aligned: &[Aligned], is_integral: bool, rows: i64) {
        let name = step.call.operator.name;
        let numbers = if is_integral {
            &mut self.whole_numbers
        } else {
            &mut self.numbers
        };
        for number in numbers_of(step) {
            numbers.entry(number).or_insert(name);
        }
        if step.call.operator.is_pointwise && !matches!(step.call.name, "add" | "clone") {
            self.operators.insert(hash(step.call.name), name);
        }
        // Which weights meet a list depends on which experts the tile has tokens for.
        let is_routed = |place: &_| {
            matches!(
                place,
                &Place::OneRow(_) | &Place::Along(_, Order::Listed(_))
            )
        };
        if step
            .dependent()
            .any(|(_, operand)| is_routed(&operand.place))
        {
            return;
        }
        for (index, operand) in step.read() {
            let Some(shared) = operand.shared() else {
                continue;
            };
            if !shared.is_number {
                self.tensors.entry(shared.origin).or_insert(name);
            }
            let aligned = aligned.iter().find(|aligned| aligned.operand == index);
            let is_one_number = |layout: &&Layout| shared.is_number && layout.is_one_element();
            if let Some(layout) = operand
                .layout
                .as_ref()
                .filter(|layout| !is_one_number(layout))
            {
                if aligned.is_none() {
                    self.parts
                        .entry(shared.origin_of_view(layout))
                        .or_insert(name);
                }
                // A buffer along the rows must be as wide in each tile.
                if shared.is_number && (aligned.is_some() || !self.is_followed) {
                    let row_bytes = layout.bytes() / rows.max(1) as usize;
                    if row_bytes > layout.item_size() {
                        self.parts
                            .entry(hash((shared.origin, row_bytes)))
                            .or_insert(name);
                    }
                }
            }
            let draw = aligned.map_or(shared.draw, |aligned| aligned.common_draw);
            self.draws.extend(draw.map(|draw| (draw, name)));
        }
    }

    /// Checks a `later` tile's recipe against this one, and keeps the one that says more.
    pub(super) fn compare(&mut self, later: Self) -> Result<(), Cause> {
        if !later.draws.is_empty()
            && let Some(operator) = missing(&self.draws, &later.draws)
        {
            return Err(Cause {
                operator,
                reason: Reason::Draws,
            });
        }
        if let Some(operator) = self.first_difference(&later) {
            return Err(Cause {
                operator,
                reason: Reason::Varies,
            });
        }
        if later.is_followed && later.numbers.len() > self.numbers.len() {
            *self = later;
        }
        Ok(())
    }

    fn first_difference(&self, later: &Self) -> Option<&'static str> {
        let either_way = |own, other| missing(own, other).or(missing(other, own));
        let pairs = [(&self.tensors, &later.tensors), (&self.parts, &later.parts)];
        let of_tensors = pairs.into_iter().find_map(|(own, other)| {
            if later.is_followed {
                either_way(own, other)
            } else {
                missing(own, other)
            }
        });
        if self.has_routed || later.has_routed {
            // An expert with no tokens leaves numbers out, but one that stands in another's place is a count.
            let replaced =
                missing(&self.numbers, &later.numbers).and(missing(&later.numbers, &self.numbers));
            return of_tensors.or(replaced);
        }
        let may_have_branched = self.has_read || later.has_read;
        of_tensors
            .or(either_way(&self.numbers, &later.numbers))
            .or(either_way(&self.whole_numbers, &later.whole_numbers))
            .or(either_way(&self.operators, &later.operators).filter(|_| may_have_branched))
    }
}

/// Hashes of the numbers that a call is given, as arguments or as tensors.
fn numbers_of(step: &Step) -> Vec<u64> {
    let mut numbers = Vec::new();
    for (argument, values) in step.call.all_numbers() {
        let is_a_bound = step.call.name == "slice_backward" && argument == "end";
        if !tables::SHAPE_ARGUMENTS.contains(&argument) && !is_a_bound {
            // Zero and one are mostly defaults and flags, which some kernels have and others lack.
            let is_telling = |value: &&f64| argument == "other" || ![0.0, 1.0].contains(*value);
            let telling = values.iter().filter(is_telling);
            numbers.extend(telling.map(|value| hash((step.call.name, value.to_bits()))));
        }
    }
    let shared = step.read().filter_map(|(_, operand)| operand.shared());
    numbers.extend(
        shared
            .filter(|shared| shared.is_number)
            .map(|shared| shared.origin),
    );
    numbers
}

/// An operator that used one of `wanted` which `found` lacks. It is the same one in every run.
fn missing(wanted: &Ingredients, found: &Ingredients) -> Option<&'static str> {
    let lacking = wanted
        .iter()
        .filter(|(ingredient, _)| !found.contains_key(ingredient));
    lacking.map(|(_, operator)| *operator).min()
}
