//! One number for each row, and the loss that the plain call makes of those numbers.
//!
//! The order of a sum decides its last bits, and `nll_loss` has an order of its own on each device.
//! That order depends only on the number of rows. So the numbers go to `nll_loss` itself, as the
//! log-probabilities of a problem with one class.

use std::borrow::Borrow;
use std::sync::LazyLock;

use tch::{Kind, Reduction, TchError, Tensor};
use tch_checkpoint_bridge::{RawTensor, unobserved};

/// Marks an ignored row among the labels that this module makes up.
const IGNORED: i64 = -1;

/// The arguments of a loss, other than its input and its labels.
pub(super) struct Criterion<'a> {
    pub(super) weight: Option<&'a Tensor>,
    pub(super) reduction: Reduction,
    pub(super) ignore_index: i64,
    pub(super) label_smoothing: f64,
}

impl<'a> Criterion<'a> {
    pub(super) fn new<W: Borrow<Tensor>>(
        weight: &'a Option<W>,
        reduction: Reduction,
        ignore_index: i64,
    ) -> Self {
        let weight = weight.as_ref().map(W::borrow);
        Self {
            // libtorch takes an undefined tensor for none.
            weight: weight.filter(|weight| weight.defined()),
            reduction,
            ignore_index,
            label_smoothing: 0.0,
        }
    }

    pub(super) fn smooths(&self) -> bool {
        self.label_smoothing > 0.0
    }

    /// libtorch refuses class weights that need a gradient, which only the plain call can tell.
    pub(super) fn can_be_chunked(&self) -> bool {
        let is_known = !matches!(self.reduction, Reduction::Other(_));
        is_known && !self.weight.is_some_and(Tensor::requires_grad)
    }
}

/// What the chunks have left of their log-probabilities.
#[derive(Default)]
pub(super) struct RowLosses {
    /// The negated entry of each row's label, or zero for an ignored row.
    of_labels: Vec<Tensor>,
    /// With smoothing, the sum of each row, weighted by class.
    row_sums: Vec<Tensor>,
}

impl RowLosses {
    pub(super) fn add_chunk(
        &mut self,
        log_probabilities: &Tensor,
        labels: &Tensor,
        criterion: &Criterion<'_>,
    ) -> Result<(), TchError> {
        let ignore_index = criterion.ignore_index;
        let of_labels =
            log_probabilities.f_nll_loss::<Tensor>(labels, None, Reduction::None, ignore_index)?;
        self.of_labels.push(of_labels);
        if criterion.smooths() {
            let terms = match criterion.weight {
                Some(weight) => log_probabilities.f_mul(&weight.f_view([1, -1])?)?,
                None => log_probabilities.shallow_clone(),
            };
            self.row_sums.push(terms.f_sum_dim_intlist(1, false, None)?);
        }
        Ok(())
    }

    pub(super) fn reduce(
        self,
        labels: &Tensor,
        classes: i64,
        criterion: &Criterion<'_>,
    ) -> Result<Tensor, TchError> {
        let rows = Rows {
            labels,
            is_ignored: labels.f_eq(criterion.ignore_index)?,
        };
        let losses = Tensor::f_cat(&self.of_labels, 0)?;
        let of_labels = match criterion.weight {
            Some(weight) => rows.reduce_with_weights(&losses, weight, criterion.reduction)?,
            None => rows.reduce(&losses, criterion.reduction)?,
        };
        if !criterion.smooths() {
            return Ok(of_labels);
        }
        let of_all_classes = rows.smoothing(&Tensor::f_cat(&self.row_sums, 0)?, criterion)?;
        let smoothing = criterion.label_smoothing;
        let kept = of_labels.f_mul_scalar(1.0 - smoothing)?;
        kept.f_add(&of_all_classes.f_mul_scalar(smoothing / classes as f64)?)
    }
}

struct Rows<'a> {
    labels: &'a Tensor,
    is_ignored: Tensor,
}

impl Rows<'_> {
    /// Reduces one number for each row, in the order and the precision of `nll_loss`.
    fn reduce(&self, numbers: &Tensor, reduction: Reduction) -> Result<Tensor, TchError> {
        if reduction == Reduction::None {
            return Ok(numbers.shallow_clone());
        }
        let only_class = self.labels.f_zeros_like()?;
        let labels = only_class.f_masked_fill(&self.is_ignored, IGNORED)?;
        let log_probabilities = numbers.f_neg()?.f_unsqueeze(1)?;
        log_probabilities.f_nll_loss::<Tensor>(&labels, None, reduction, IGNORED)
    }

    fn reduce_with_weights(
        &self,
        losses: &Tensor,
        weight: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor, TchError> {
        // Under autocast, `nll_loss` makes the same cast.
        let weight = weight.f_to_kind(losses.f_kind()?)?;
        let labels = self.labels.f_masked_fill(&self.is_ignored, 0)?;
        let row_weights = weight.f_index_select(0, &labels)?;
        let row_weights = row_weights.f_masked_fill(&self.is_ignored, 0)?;
        let weighted = losses.f_mul(&row_weights)?;
        if reduction == Reduction::None {
            return Ok(weighted);
        }
        let mut loss = self.reduce(&weighted, Reduction::Sum)?;
        if reduction == Reduction::Mean {
            loss = loss.f_div(&self.reduce(&row_weights, Reduction::Sum)?)?;
        }
        if !rounds_each_product(losses) {
            // The graph above gives the right gradient everywhere, so only the value is replaced.
            let _no_graph = tch::no_grad_guard();
            let exact = self.reduce_in_table(losses, &weight, &row_weights, reduction)?;
            loss.f_detach()?.f_copy_(&exact)?;
        }
        Ok(loss)
    }

    /// Lets `nll_loss` multiply by the weights itself, for kernels that round only after they add.
    ///
    /// The kernel reads one entry of each row of a contiguous table that has a column for each
    /// weight. So the table has a column for each class or for each row, whichever is fewer.
    fn reduce_in_table(
        &self,
        losses: &Tensor,
        weight: &Tensor,
        row_weights: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor, TchError> {
        let (columns, weight) = if weight.numel() <= row_weights.numel() {
            (self.labels.shallow_clone(), weight)
        } else {
            let counts = self.labels.f_ones_like()?.f_cumsum(0, Kind::Int64)?;
            (counts.f_sub_scalar(1)?, row_weights)
        };
        let labels = columns.f_masked_fill(&self.is_ignored, IGNORED)?;
        let entries = losses.f_neg()?.f_unsqueeze(1)?;
        let table = entries.f_expand([-1, weight.numel() as i64], false)?;
        table.f_nll_loss(&labels, Some(weight), reduction, IGNORED)
    }

    /// The loss against all classes at once, by the operators that libtorch uses for it.
    fn smoothing(&self, row_sums: &Tensor, criterion: &Criterion<'_>) -> Result<Tensor, TchError> {
        let losses = row_sums.f_neg()?.f_masked_fill(&self.is_ignored, 0.0)?;
        if criterion.reduction == Reduction::None {
            return Ok(losses);
        }
        let total = losses.f_sum(None)?;
        if criterion.reduction == Reduction::Sum {
            return Ok(total);
        }
        let is_counted = self.is_ignored.f_logical_not()?;
        let shares = match criterion.weight {
            Some(weight) => {
                weight.f_gather(0, &self.labels.f_masked_select(&is_counted)?, false)?
            }
            None => is_counted,
        };
        total.f_div(&shares.f_sum(None)?)
    }
}

/// Whether `nll_loss` on this tensor's device rounds each weighted loss before it adds it up.
///
/// Accelerators do not. On a CPU it depends on how libtorch was compiled, so that is tried once.
fn rounds_each_product(tensor: &Tensor) -> bool {
    static ON_THE_CPU: LazyLock<bool> = LazyLock::new(|| {
        // The square of `near_one` is `square` and a bit that fp32 cannot hold. The two rows cancel
        // only if that bit is rounded away.
        let (near_one, square) = (1.0 + 0.5_f32.powi(12), 1.0 + 0.5_f32.powi(11));
        let sum = unobserved(|| {
            let table = Tensor::f_from_slice(&[square, 0.0, 0.0, -near_one])?.f_view([2, 2])?;
            let labels = Tensor::f_from_slice(&[0_i64, 1])?;
            let weight = Tensor::f_from_slice(&[1.0, near_one])?;
            let sum = table.f_nll_loss(&labels, Some(weight), Reduction::Sum, IGNORED)?;
            sum.f_double_value(&[])
        });
        matches!(sum, Ok(0.0))
    });
    RawTensor::of(tensor).is_on_cpu() && *ON_THE_CPU
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    /// A CPU that rounds each product never comes to the table, so it is tested here.
    #[test]
    fn the_table_gives_the_plain_loss_with_fewer_classes_or_fewer_rows() {
        let float = (Kind::Float, Device::Cpu);
        for (rows, classes) in [(300, 7), (40, 500)] {
            let entries = Tensor::arange(rows * classes, float).sin();
            let input = entries.view([rows, classes]).log_softmax(1, None);
            let weight = Tensor::linspace(0.1, 3.0, classes, float);
            let labels = (Tensor::arange(rows, (Kind::Int64, Device::Cpu)) * 5).remainder(classes);
            let losses = input.g_nll_loss::<Tensor>(&labels, None, Reduction::None, 5);
            let row_weights = weight.index_select(0, &labels);
            let rows = Rows {
                labels: &labels,
                is_ignored: labels.eq(5),
            };
            for reduction in [Reduction::Mean, Reduction::Sum] {
                let loss = rows.reduce_in_table(&losses, &weight, &row_weights, reduction);
                let plain = input.g_nll_loss(&labels, Some(&weight), reduction, 5);
                assert!(loss.unwrap().equal(&plain));
            }
        }
    }
}
