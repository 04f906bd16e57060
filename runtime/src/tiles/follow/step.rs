//! One call in a tile, with what its operands were before it ran.

use tch::Tensor;
use tch_checkpoint_bridge::Layout;

use super::place::Place;
use super::refusal::{Cause, Reason};
use super::row_map::RowMap;
use super::rules::{Arguments, Pattern};
use super::shared::{Draw, Repetition, Shared, both_draws, hash};
use crate::op::{Draws, Role};

pub(super) struct Step {
    pub(super) call: Arguments,
    pub(super) pattern: Option<Pattern>,
    /// There is none in the place of an operand whose elements the call does not read.
    pub(super) operands: Vec<Option<Operand>>,
    /// It adds a sum over the rows to a tensor from outside the closure.
    pub(super) adds_to_a_total: bool,
}

pub(super) struct Operand {
    pub(super) tensor: Tensor,
    /// A tensor that is not dense has none.
    pub(super) layout: Option<Layout>,
    pub(super) place: Place<Shared>,
    /// Its elements are indices of rows, as those of `nonzero` are. Only an index may use them.
    pub(super) has_positions: bool,
}

impl Operand {
    pub(super) fn shared(&self) -> Option<&Shared> {
        match &self.place {
            Place::Shared(shared) => Some(shared),
            _ => None,
        }
    }

    pub(super) fn is_zero(&self) -> bool {
        self.shared().is_some_and(|shared| shared.is_zero)
    }
}

impl Step {
    /// The operands that it reads, each with its index.
    pub(super) fn read(&self) -> impl Iterator<Item = (usize, &Operand)> {
        let all = self.operands.iter().enumerate();
        all.filter_map(|(index, operand)| Some((index, operand.as_ref()?)))
    }

    /// Those of them that depend on the rows.
    pub(super) fn dependent(&self) -> impl Iterator<Item = (usize, &Operand)> {
        self.read()
            .filter(|(_, operand)| operand.shared().is_none())
    }

    pub(super) fn operand(&self, index: usize) -> Option<&Operand> {
        self.operands.get(index)?.as_ref()
    }

    pub(super) fn cause(&self, reason: Reason) -> Cause {
        Cause {
            operator: self.call.operator.name,
            reason,
        }
    }

    /// What is known of a result, if no operand depends on the rows. `new_draw` names any that it makes.
    pub(super) fn shared_result(&self, result: &Layout, new_draw: u64) -> Shared {
        let (name, operator) = (self.call.name, self.call.operator);
        let draws = operator.draws != Draws::Never;
        let mut shared = self.origin_of_result();
        shared.draw = draws.then_some(new_draw);

        let labels = self.pattern.as_ref().map(|pattern| &pattern.result[..]);
        let labels = labels.filter(|labels| labels.len() == result.sizes().len());
        let is_pointwise = self.pattern.as_ref().is_some_and(|pattern| {
            let mut operands = pattern.operands.iter().flatten();
            pattern.result.iter().all(Option::is_some)
                && operands.all(|it| it.is_some() && pattern.result.contains(it))
        });
        let fills_alike = operator.role == Role::Constant
            || name == "scalar_tensor"
            || (draws && name != "randperm");
        shared.is_uniform = is_pointwise || (fills_alike && self.read().next().is_none());
        shared.is_number = shared.is_uniform && !draws;
        let is_a_copy = matches!(name, "clone" | "_to_copy" | "copy");
        shared.is_zero = is_a_copy || name.contains("zero") && shared.is_number;
        shared.is_from_rust = is_a_copy;
        for (_, operand) in self.read() {
            let Some(own) = operand.shared() else {
                continue;
            };
            // A draw that is broadcast gives several elements the same number.
            let is_spread = own.draw.is_some() && !has_own_element_for_each(operand, result);
            shared.draw = both_draws(shared.draw, own.draw);
            shared.is_uniform &= own.is_uniform && !is_spread;
            shared.is_number &= own.is_number;
            shared.is_zero &= own.is_zero || name == "zero";
            shared.is_from_rust &= own.is_from_rust;
        }
        if !shared.is_uniform {
            shared.repetitions = self.repetitions(labels.unwrap_or_default(), result);
        }
        shared
    }

    fn origin_of_result(&self) -> Shared {
        let (mut origin, mut sized_origin) = (0, 0);
        for (_, operand) in self.read() {
            let Some(own) = operand.shared() else {
                continue;
            };
            origin = hash((origin, own.origin));
            let part = operand
                .layout
                .as_ref()
                .map(|layout| (own.origin_of_view(layout), layout.sizes()));
            sized_origin = hash((sized_origin, part));
            // libtorch copies a tensor or does not, depending on the sizes.
            if self.call.name == "clone" {
                origin = own.origin;
                return Shared {
                    origin,
                    sized_origin,
                    copy_of: part.map(|(original, sizes)| (original, sizes.iter().product())),
                    ..Shared::default()
                };
            }
        }
        for (argument, numbers) in self.call.all_numbers() {
            let bits = Vec::from_iter(numbers.iter().map(|number| number.to_bits()));
            sized_origin = hash((sized_origin, &bits));
            if !matches!(argument, "size" | "repeats" | "input_sizes") {
                origin = hash((origin, &bits));
            }
        }
        Shared {
            origin: hash((self.call.name, origin)),
            sized_origin,
            ..Shared::default()
        }
    }

    /// The directions in which a result with these labels is alike, since all operands are.
    fn repetitions(&self, labels: &[Option<usize>], result: &Layout) -> Vec<Repetition> {
        let mut repetitions = Vec::new();
        for (dim, label) in labels.iter().enumerate().rev() {
            let size = result.sizes()[dim];
            let (inner, draw) = if self.call.name == "repeat" {
                self.repeated_size(dim, labels.len())
            } else if let Some(draw) = label.and_then(|label| self.alike_along(label)) {
                (1, draw)
            } else {
                continue;
            };
            if inner > 0
                && size > inner
                && let Some(map) = RowMap::of(result, dim, inner, size / inner)
            {
                // A product flattens the batch and the rows into one dimension.
                let flattened = repetitions.iter().filter_map(|inner: &Repetition| {
                    Some(Repetition {
                        map: inner.map.flattened_with(map)?,
                        draw: both_draws(inner.draw, draw),
                    })
                });
                repetitions.extend(Vec::from_iter(flattened));
                repetitions.push(Repetition { map, draw });
            }
        }
        repetitions
    }

    /// The size of what `repeat` repeats along a dimension of its result, and the draws in that.
    fn repeated_size(&self, dim: usize, rank: usize) -> (i64, Draw) {
        let size = self.call.shape(0).iter().nth_back(rank - 1 - dim);
        let operand = self.operand(0).and_then(Operand::shared);
        (
            size.copied().unwrap_or(1),
            operand.and_then(|shared| shared.draw),
        )
    }

    fn alike_along(&self, label: usize) -> Option<Draw> {
        let mut common = None;
        for (index, operand) in self.read() {
            let labels = &self.pattern.as_ref()?.operands[index];
            let shared = operand.shared()?;
            let draw = match labels.iter().position(|own| *own == Some(label)) {
                Some(dim) => shared.alike_along(operand.layout.as_ref()?, dim, None)?,
                None => shared.draw,
            };
            common = both_draws(common, draw);
        }
        Some(common)
    }
}

fn has_own_element_for_each(operand: &Operand, result: &Layout) -> bool {
    let layout = operand.layout.as_ref();
    layout.is_some_and(|layout| layout.sizes() == result.sizes() && layout.is_free_of_overlap())
}
