//! The commonest loss head: a linear layer, and the cross-entropy of its logits.

mod backward;
mod formulas;
mod fused;
mod head;
mod shared_weight;
mod sizing;
mod totals;

use std::sync::Arc;

use tch::{Reduction, TchError, Tensor};

use self::fused::FusedLoss;
use self::head::Head;
use super::follow::Join;
use super::run::{or_panic, run_in_tiles};
use super::tiling::Tiling;
use crate::engine::context::is_intercepted;
use crate::site::Site;

/// The cross-entropy of `hidden.linear(weight, bias)`, for which only one tile's logits exist at a time.
///
/// `hidden` is `[..., width]`, `weight` is `[classes, width]`, and `labels` is `[...]`. The last
/// three arguments are those of `Tensor::cross_entropy_loss`. The logits are widened to fp32, and so
/// is the result. It is [`tiled_sum`](crate::tiled_sum) with less memory and time, since it adds up
/// the weight's gradient in place. It never takes more memory than the plain loss. On the CPU it skips
/// ignored rows. [`LinearCrossEntropy`] also takes class weights.
///
/// ```
/// # use tch::{Device, Kind, Reduction, Tensor};
/// # let new = |sizes: &[i64]| Tensor::randn(sizes, (Kind::Float, Device::Cpu)).set_requires_grad(true);
/// # let (hidden, head) = (new(&[2, 100, 8]), new(&[32, 8]));
/// # let labels = Tensor::randint(32, [2, 100], (Kind::Int64, Device::Cpu));
/// use tch_checkpoint::linear_cross_entropy;
///
/// linear_cross_entropy(&hidden, &head, None, &labels, Reduction::Mean, -100, 0.0).backward();
/// ```
///
/// # Panics
///
/// Where [`f_linear_cross_entropy`] returns an error.
#[track_caller]
pub fn linear_cross_entropy(
    hidden: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    labels: &Tensor,
    reduction: Reduction,
    ignore_index: i64,
    label_smoothing: f64,
) -> Tensor {
    let loss = f_linear_cross_entropy(
        hidden,
        weight,
        bias,
        labels,
        reduction,
        ignore_index,
        label_smoothing,
    );
    or_panic(loss)
}

/// Like [`linear_cross_entropy`], with an error if the shapes, types or labels do not fit.
#[track_caller]
pub fn f_linear_cross_entropy(
    hidden: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    labels: &Tensor,
    reduction: Reduction,
    ignore_index: i64,
    label_smoothing: f64,
) -> Result<Tensor, TchError> {
    let criterion = LinearCrossEntropy {
        class_weights: None,
        reduction,
        ignore_index,
        label_smoothing,
    };
    criterion.f_loss(hidden, weight, bias, labels)
}

/// [`linear_cross_entropy`] with its options by name, and with a weight for each class.
///
/// ```
/// # use tch::{Device, Kind, Tensor};
/// # let new = |sizes: &[i64]| Tensor::randn(sizes, (Kind::Float, Device::Cpu)).set_requires_grad(true);
/// # let (hidden, head) = (new(&[100, 8]), new(&[3, 8]));
/// # let labels = Tensor::randint(3, [100], (Kind::Int64, Device::Cpu));
/// use tch_checkpoint::LinearCrossEntropy;
///
/// let weights = Tensor::from_slice(&[0.1_f32, 1.0, 2.0]);
/// let criterion = LinearCrossEntropy { class_weights: Some(&weights), ..Default::default() };
/// criterion.loss(&hidden, &head, None, &labels).backward();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LinearCrossEntropy<'a> {
    /// One weight for each class, as in PyTorch. A mean divides by the sum of the labels' weights.
    pub class_weights: Option<&'a Tensor>,
    /// The default is the mean.
    pub reduction: Reduction,
    /// The label of the rows that do not count. The default is -100.
    pub ignore_index: i64,
    /// The share of each target that is spread over all classes, from 0 to 1. The default is 0.
    pub label_smoothing: f64,
}

impl Default for LinearCrossEntropy<'_> {
    fn default() -> Self {
        Self {
            class_weights: None,
            reduction: Reduction::Mean,
            ignore_index: -100,
            label_smoothing: 0.0,
        }
    }
}

impl LinearCrossEntropy<'_> {
    /// The loss of `hidden.linear(weight, bias)`.
    ///
    /// # Panics
    ///
    /// Where [`f_loss`](Self::f_loss) returns an error.
    #[track_caller]
    pub fn loss(
        &self,
        hidden: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        labels: &Tensor,
    ) -> Tensor {
        or_panic(self.f_loss(hidden, weight, bias, labels))
    }

    /// Like [`loss`](Self::loss), with an error if the shapes, types or labels do not fit.
    #[track_caller]
    pub fn f_loss(
        &self,
        hidden: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        labels: &Tensor,
    ) -> Result<Tensor, TchError> {
        let turn = Site::new("linear_cross_entropy::head", "tiles", &[]).lone();
        let head = Head {
            weight: weight.shallow_clone(),
            bias: bias.map(Tensor::shallow_clone),
            class_weights: self.class_weights.map(Tensor::shallow_clone),
            ignore_index: self.ignore_index,
            label_smoothing: self.label_smoothing,
        };
        head.check(hidden, labels, self.reduction)?;
        let (rows, width) = (labels.numel() as i64, weight.size()[1]);
        let (hidden, flat) = (hidden.f_reshape([rows, width])?, labels.f_reshape([rows])?);
        let loss = match Tiling::of(turn, 0, &[&hidden, &flat])? {
            Some(tiling) if is_intercepted() => {
                as_a_closure(&head, tiling, [&hidden, &flat], self.reduction)?
            }
            Some(tiling) => fused_or_plain(head, tiling, [&hidden, &flat], self.reduction)?,
            None => head.loss(&hidden, &flat, self.reduction)?,
        };
        match self.reduction {
            Reduction::None => loss.f_view_as(labels),
            _ => Ok(loss),
        }
    }
}

/// A reentrant layer must see each operator, and takes its gradients only in backward.
fn as_a_closure(
    head: &Head,
    tiling: Tiling,
    inputs: [&Tensor; 2],
    reduction: Reduction,
) -> Result<Tensor, TchError> {
    if reduction == Reduction::None {
        return run_in_tiles(tiling, Join::Rows, inputs, |[hidden, labels]| {
            head.loss(&hidden, &labels, reduction)
        });
    }
    let total = run_in_tiles(tiling, Join::Sum, inputs, |[hidden, labels]| {
        head.loss(&hidden, &labels, Reduction::Sum)
    })?;
    match reduction {
        Reduction::Mean => total.f_div(&head.weights_of(inputs[1], total.f_kind()?)?.f_sum(None)?),
        _ => Ok(total),
    }
}

fn fused_or_plain(
    head: Head,
    mut tiling: Tiling,
    [hidden, labels]: [&Tensor; 2],
    reduction: Reduction,
) -> Result<Tensor, TchError> {
    // This only counts the call in its step. Neither form opens a region.
    tiling.request(&Arc::default());
    let mut loss = FusedLoss::new(head, hidden, labels, reduction)?;
    match sizing::rows(&tiling, &loss)? {
        Some(rows) => {
            loss.tile_rows = rows;
            backward::run(loss, &tiling)
        }
        None => loss.head.loss(hidden, labels, reduction),
    }
}
