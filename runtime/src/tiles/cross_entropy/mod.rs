//! The commonest loss head: a linear layer, and the cross-entropy of its logits.

mod fused;
mod head;
mod totals;

use std::sync::Arc;

use tch::{Kind, Reduction, TchError, Tensor};
use tch_checkpoint_bridge::without_cached_casts;

use self::fused::FusedLoss;
use self::head::Head;
use super::rows::join_rows;
use super::run::or_panic;
use super::sum;
use super::tiling::Tiling;
use crate::engine::context::is_intercepted;
use crate::site::Site;

/// The bytes that a logit takes in a region: itself, its copy in fp32, and its log-probability.
const LOGIT_BYTES: usize = 10;

/// The cross-entropy of `hidden.linear(weight, bias)`, for which only one tile's logits exist at a time.
///
/// `hidden` is `[..., width]`, `weight` is `[classes, width]`, and `labels` is `[...]`. The last
/// three arguments are those of `Tensor::cross_entropy_loss`. The logits are widened to fp32, and so
/// is the result. It is [`tiled_sum`](crate::tiled_sum) with less memory and time, since it adds up
/// the weight's gradient in place. With `Reduction::None` it is [`tiled`](crate::tiled).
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
    let turn = Site::new("linear_cross_entropy::head", "tiles", &[]).lone();
    let head = Head {
        weight: weight.shallow_clone(),
        bias: bias.map(Tensor::shallow_clone),
        ignore_index,
        label_smoothing,
    };
    head.check(hidden, labels, reduction)?;
    let (rows, width) = (labels.numel() as i64, weight.size()[1]);
    let (hidden, flat) = (hidden.f_reshape([rows, width])?, labels.f_reshape([rows])?);
    let loss = match Tiling::of(turn, 0, &[&hidden, &flat])? {
        Some(tiling) => {
            without_cached_casts(|| loss_in_tiles(head, tiling, &hidden, &flat, reduction))?
        }
        None => head.loss(&hidden, &flat, reduction)?,
    };
    match reduction {
        Reduction::None => loss.f_view_as(labels),
        _ => Ok(loss),
    }
}

fn loss_in_tiles(
    head: Head,
    mut tiling: Tiling,
    hidden: &Tensor,
    labels: &Tensor,
    reduction: Reduction,
) -> Result<Tensor, TchError> {
    // Autocast may choose the product's type, which a product of no rows shows.
    let (no_rows, one_class) = (hidden.f_narrow(0, 0, 0)?, head.weight.f_narrow(0, 0, 1)?);
    let kind = no_rows.f_linear(&one_class, None::<Tensor>)?.f_kind()?;
    let classes = head.weight.size()[0] as usize;
    let mut count = None;
    if reduction == Reduction::Mean {
        count = Some(labels.f_ne(head.ignore_index)?.f_sum(Kind::Int64)?);
    }
    if reduction != Reduction::None && kind != Kind::Half && !is_intercepted() {
        // As much again as the logits take goes to the probabilities of a part, and to the gradients.
        tiling.fit(hidden, 2 * classes * kind.elt_size_in_bytes());
        // This only counts the call in its step. The fused loss opens no region.
        tiling.request(&Arc::default());
        let loss = FusedLoss::new(head, hidden, labels, kind, count)?;
        return loss.run(&tiling);
    }
    tiling.fit(hidden, classes * LOGIT_BYTES);
    if reduction == Reduction::None {
        let tile = |[hidden, labels]: [Tensor; 2]| head.loss(&hidden, &labels, reduction);
        return join_rows(tiling, [hidden, labels], tile);
    }
    let tile = |[hidden, labels]: [Tensor; 2]| head.loss(&hidden, &labels, Reduction::Sum);
    let total = sum::add_up(tiling, [hidden, labels], tile)?;
    match count {
        Some(count) => total.f_div(&count),
        None => Ok(total),
    }
}
