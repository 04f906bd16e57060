//! The loss of some rows and the gradient of their logits, both from their log-probabilities.

use tch::{Kind, Reduction, TchError, Tensor};

use super::head::Head;
use crate::tiles::tiling::shape;

impl Head {
    /// The weight of each row in a mean: zero if it is ignored, and else its label's.
    pub(super) fn weights_of(&self, labels: &Tensor, kind: Kind) -> Result<Tensor, TchError> {
        let counts = labels.f_ne(self.ignore_index)?;
        match &self.class_weights {
            Some(weights) => weights
                .f_to_kind(kind)?
                .f_index_select(0, &labels.f_mul(&counts)?)?
                .f_mul(&counts),
            None => counts.f_to_kind(kind),
        }
    }

    /// The loss of each row. It also refuses a label that is no class.
    pub(super) fn losses_of(
        &self,
        log_probabilities: &Tensor,
        labels: &Tensor,
    ) -> Result<Tensor, TchError> {
        let weights = self.class_weights.as_ref();
        let losses =
            log_probabilities.f_nll_loss(labels, weights, Reduction::None, self.ignore_index)?;
        if self.label_smoothing == 0.0 {
            return Ok(losses);
        }
        let means = match weights {
            Some(weights) => log_probabilities
                .f_mul(weights)?
                .f_mean_dim(1, false, None)?,
            None => log_probabilities.f_mean_dim(1, false, None)?,
        };
        let counted = means.f_masked_fill(&labels.f_eq(self.ignore_index)?, 0)?;
        losses.f_lerp(&counted.f_neg()?, self.label_smoothing)
    }

    /// The logits' gradient, in the place of the log-probabilities. It is the probabilities times the
    /// sum of the targets, less the targets. `scale` is the gradient of each row's loss, or of all.
    pub(super) fn gradient_of(
        &self,
        mut gradient: Tensor,
        labels: &Tensor,
        scale: Option<&Tensor>,
    ) -> Result<Tensor, TchError> {
        let (kind, smoothing) = (gradient.f_kind()?, self.label_smoothing);
        let spread = smoothing / shape(&gradient)[1] as f64;
        let counts = labels.f_ne(self.ignore_index)?.f_unsqueeze(1)?;
        let mut factors = counts.f_to_kind(kind)?;
        gradient = gradient.f_exp_()?;
        let at_labels = match &self.class_weights {
            Some(weights) => {
                let at_labels = self
                    .weights_of(labels, kind)?
                    .f_unsqueeze(1)?
                    .f_mul_scalar(1.0 - smoothing)?;
                let everywhere = weights.f_mul_scalar(spread)?;
                gradient = gradient.f_mul_(&at_labels.f_add(&everywhere.f_sum(None)?)?)?;
                if smoothing > 0.0 {
                    gradient = gradient.f_sub_(&everywhere)?;
                }
                at_labels.f_neg()?
            }
            None => {
                if smoothing > 0.0 {
                    gradient = gradient.f_sub_scalar_(spread)?;
                }
                factors.f_mul_scalar(smoothing - 1.0)?
            }
        };
        gradient =
            gradient.f_scatter_add_(1, &labels.f_unsqueeze(1)?.f_mul(&counts)?, &at_labels)?;
        if let Some(scale) = scale {
            factors = factors.f_mul(&scale.f_reshape([-1, 1])?)?;
        }
        gradient.f_mul_(&factors)
    }
}
