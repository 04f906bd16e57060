//! Works out how a call's results depend on the rows, from its operands and its operator's rule.

use super::place::{Order, Owner, Place, common_owner};
use super::refusal::Reason;
use super::rules::{Pattern, tables};
use super::shared::Draw;
use super::step::{Operand, Step};

/// A shared operand that lies along the rows, and is alike there.
pub(super) struct Aligned {
    pub(super) operand: usize,
    pub(super) common_draw: Draw,
}

/// The place of the first result, for a call with an operand that depends on the rows and none that is
/// mixed. The tile has `rows` rows.
pub(super) fn infer<S>(
    step: &Step,
    rows: i64,
    aligned: &mut Vec<Aligned>,
) -> Result<Place<S>, Reason> {
    let mut dependent = step.dependent();
    if let Some((index, dim, order)) = dependent.find_map(|(index, operand)| match &operand.place {
        Place::Along(dim, order) => Some((index, *dim, order)),
        _ => None,
    }) {
        let pattern = step.pattern.as_ref().ok_or(Reason::NoRule)?;
        let along = Along {
            label: pattern.operands[index][dim].ok_or(Reason::Mixes)?,
            size: step.call.shape(index)[dim],
            order: order.clone(),
        };
        return along.follow(step, pattern, rows, aligned);
    }
    if let Some(owner) = only_owner(step) {
        let pattern = step.pattern.as_ref().ok_or(Reason::NoRule)?;
        // Here the list has one entry, but in the plain run this would be a mean over all of them.
        let reduces_all =
            pattern.result.is_empty() && pattern.operands.iter().any(|it| !it.is_empty());
        if reduces_all {
            return if pattern.sums {
                Ok(Place::Sum)
            } else {
                Err(Reason::Mixes)
            };
        }
        return Ok(Place::OneRow(owner));
    }
    if is_linear(step) {
        Ok(Place::Sum)
    } else {
        Err(Reason::NotLinear)
    }
}

/// The label along which a call has the rows.
struct Along {
    label: usize,
    size: i64,
    order: Order,
}

impl Along {
    fn dim_in(&self, labels: &[Option<usize>]) -> Option<usize> {
        labels.iter().position(|label| *label == Some(self.label))
    }

    fn follow<S>(
        mut self,
        step: &Step,
        pattern: &Pattern,
        rows: i64,
        aligned: &mut Vec<Aligned>,
    ) -> Result<Place<S>, Reason> {
        let result_dim = self.dim_in(&pattern.result);
        if result_dim.is_none() && !pattern.sums {
            return Err(Reason::Mixes);
        }
        for (index, operand) in step.read() {
            if result_dim.is_none() && pattern.addend == Some(index) {
                if !operand.is_zero() && !matches!(operand.place, Place::Sum) {
                    return Err(Reason::NotLinear);
                }
                continue;
            }
            let dim = self.dim_in(&pattern.operands[index]);
            let size = dim.map_or(1, |dim| step.call.shape(index)[dim]);
            match (&operand.place, dim) {
                (Place::Along(own, order), Some(dim)) if *own == dim && size == self.size => {
                    self.order = self.order.agree(order, size).ok_or(Reason::Mixes)?;
                }
                (Place::Shared(_), Some(dim)) if size != 1 => {
                    let common_draw = self.check_alike(operand, dim).ok_or(Reason::Position)?;
                    aligned.push(Aligned {
                        operand: index,
                        common_draw,
                    });
                }
                (Place::Shared(_), _) => {}
                (Place::OneRow(None), _) if operand.tensor.numel() == 0 => {}
                (Place::Sum, _) => return Err(Reason::NotLinear),
                _ => return Err(Reason::Mixes),
            }
        }
        match result_dim {
            Some(dim) => Ok(Place::Along(dim, self.order)),
            None if self.has_entries_of_no_row(rows) => Err(Reason::Mixes),
            None => Ok(Place::Sum),
        }
    }

    fn check_alike(&self, operand: &Operand, dim: usize) -> Option<Draw> {
        let layout = operand.layout.as_ref()?;
        if layout.sizes()[dim] != self.size {
            return None;
        }
        operand
            .shared()?
            .alike_along(layout, dim, Some(&self.order))
    }

    /// Whether it is a buffer with room to spare, whose padding each tile would count again.
    fn has_entries_of_no_row(&self, rows: i64) -> bool {
        let is_padded = matches!(&self.order, Order::Listed(list) if list.owners.contains(&None));
        is_padded && self.order.as_rows(self.size, rows).next().is_none()
    }
}

/// The row to which all dependent operands belong, if they all belong to one.
fn only_owner(step: &Step) -> Option<Owner> {
    let mut common = None;
    for (_, operand) in step.dependent() {
        let Place::OneRow(owner) = operand.place else {
            return None;
        };
        common = common_owner(common, owner)?;
    }
    Some(common)
}

/// Whether the call's results for the tiles' sums add up to its result for the whole's.
fn is_linear(step: &Step) -> bool {
    let call = &step.call;
    if tables::ADDING.contains(&call.name) {
        let mut operands = step.read();
        return !call.flag("other")
            && operands.all(|(_, it)| it.shared().is_none() || it.is_zero());
    }
    match Vec::from_iter(step.dependent().map(|(index, _)| index))[..] {
        [_] if tables::MULTIPLYING.contains(&call.name) => true,
        [0] => tables::LINEAR.contains(&call.name) && !call.has("rounding_mode"),
        _ => false,
    }
}
