//! The commonest loss head: a linear layer, and the cross-entropy of its logits.

mod fused;

use std::sync::Arc;

use tch::{Kind, Reduction, TchError, Tensor};
use tch_checkpoint_bridge::without_cached_casts;

use super::tiling::{Tiling, shape};
use super::{join_rows, or_panic, sum};
use crate::site::Site;
use crate::engine::context;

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
        Some(tiling) => without_cached_casts(|| head.tiled(tiling, [&hidden, &flat], reduction))?,
        None => head.loss(&hidden, &flat, reduction)?,
    };
    match reduction {
        Reduction::None => loss.f_view_as(labels),
        _ => Ok(loss),
    }
}

struct Head {
    weight: Tensor,
    bias: Option<Tensor>,
    ignore_index: i64,
    label_smoothing: f64,
}

impl Head {
    #[track_caller]
    fn check(
        &self,
        hidden: &Tensor,
        labels: &Tensor,
        reduction: Reduction,
    ) -> Result<(), TchError> {
        let place = std::panic::Location::caller();
        let at = |problem| {
            format!(
                "`linear_cross_entropy` at {}:{}: {problem}",
                place.file(),
                place.line()
            )
        };
        let (of_hidden, of_weight, of_labels) = (shape(hidden), shape(&self.weight), shape(labels));
        let of_bias = self.bias.as_ref().map(shape);
        let fits = matches!((of_hidden.split_last(), &of_weight[..]), (Some((last, rest)), [classes @ (1..), width])
            if last == width && rest == of_labels && of_bias.as_ref().is_none_or(|bias| bias == &[*classes]));
        if !fits {
            let bias = of_bias
                .map(|bias| format!(", bias {bias:?}"))
                .unwrap_or_default();
            return Err(TchError::Shape(at(format!(
                "it takes hidden [..., width], weight [classes, width], bias [classes] and labels \
                 [...], but got hidden {of_hidden:?}, weight {of_weight:?}{bias} and labels {of_labels:?}"
            ))));
        }
        let (kind, smoothing) = (labels.f_kind()?, self.label_smoothing);
        let problem = if kind != Kind::Int64 {
            format!("the labels must be class numbers of kind Int64, not {kind:?}")
        } else if !(0.0..=1.0).contains(&smoothing) {
            format!("`label_smoothing` must be from 0 to 1, not {smoothing}")
        } else if let Reduction::Other(number) = reduction {
            format!("the reduction must be `Mean`, `Sum` or `None`, not {number}")
        } else {
            return Ok(());
        };
        Err(TchError::Torch(at(problem)))
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor, TchError> {
        hidden.f_linear(&self.weight, self.bias.as_ref())
    }

    /// As plain code would have it.
    fn loss(
        &self,
        hidden: &Tensor,
        labels: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor, TchError> {
        let logits = self.logits(hidden)?;
        let wide = logits.f_to_kind(kind_of_loss(logits.f_kind()?))?;
        drop(logits);
        wide.f_cross_entropy_loss(
            labels,
            None::<Tensor>,
            reduction,
            self.ignore_index,
            self.label_smoothing,
        )
    }

    fn tiled(
        self,
        mut tiling: Tiling,
        [hidden, labels]: [&Tensor; 2],
        reduction: Reduction,
    ) -> Result<Tensor, TchError> {
        // Autocast may choose the product's type.
        let corner = self.weight.f_narrow(0, 0, 1)?;
        let kind = hidden
            .f_narrow(0, 0, 0)?
            .f_linear(&corner, None::<Tensor>)?
            .f_kind()?;
        let classes = self.weight.size()[0] as usize;
        let count = match reduction {
            Reduction::Mean => Some(labels.f_ne(self.ignore_index)?.f_sum(Kind::Int64)?),
            _ => None,
        };
        if reduction != Reduction::None && kind != Kind::Half && !context::is_intercepted() {
            // As much again goes to the probabilities of a part, and to the gradients.
            tiling.fit(hidden, 2 * classes * kind.elt_size_in_bytes());
            tiling.region(&Arc::default());
            return fused::loss(self, &tiling, [hidden, labels], kind, count);
        }
        tiling.fit(hidden, classes * LOGIT_BYTES);
        if reduction == Reduction::None {
            return join_rows(tiling, [hidden, labels], |[hidden, labels]| {
                self.loss(&hidden, &labels, reduction)
            });
        }
        let tile = |[hidden, labels]: [Tensor; 2]| self.loss(&hidden, &labels, Reduction::Sum);
        let total = sum::add_up(tiling, [hidden, labels], tile)?;
        count.map_or(Ok(total.shallow_clone()), |count| total.f_div(&count))
    }
}

fn kind_of_loss(logits: Kind) -> Kind {
    match logits {
        Kind::Double => Kind::Double,
        _ => Kind::Float,
    }
}
