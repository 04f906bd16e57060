//! A pass over the head's tiles, in which each tile's logits turn into their gradient in place.

use tch::{Kind, Reduction, TchError, Tensor};
use tch_checkpoint_bridge::{
    PooledStep, RawTensor, gradients_of, is_grad_enabled, without_cached_casts,
};

use super::head::{Head, kind_of_loss};
use super::totals::{ForEachInput, PARTS, Rows, Totals, kind_of_total};
use crate::engine::guard::pause;
use crate::slices::pattern_beside;
use crate::tiles::sums::{add, kind_of_sum};

/// One call of the loss.
pub(super) struct FusedLoss {
    pub(super) head: Head,
    /// The bias is undefined if the head has none.
    pub(super) inputs: ForEachInput<Tensor>,
    pub(super) is_wanted: ForEachInput<bool>,
    pub(super) labels: Tensor,
    pub(super) reduction: Reduction,
    /// The type of the product.
    pub(super) kind: Kind,
    /// The indices of the rows that are not ignored, if the others are skipped. Finding them would make
    /// the host wait for an accelerator, so that happens only on the CPU.
    counted_rows: Option<Tensor>,
    pub(super) tile_rows: i64,
}

/// What a pass is to work out.
pub(super) struct Wanted<'a> {
    pub(super) loss: bool,
    /// The totals to which the gradients are added.
    pub(super) gradients: Option<&'a mut Totals>,
    /// The gradient of the loss, unless that is one.
    pub(super) of_loss: Option<&'a Tensor>,
}

impl FusedLoss {
    pub(super) fn new(
        head: Head,
        hidden: &Tensor,
        labels: &Tensor,
        reduction: Reduction,
    ) -> Result<Self, TchError> {
        let inputs = ForEachInput {
            hidden: hidden.shallow_clone(),
            weight: head.weight.shallow_clone(),
            bias: head
                .bias
                .as_ref()
                .map(Tensor::shallow_clone)
                .unwrap_or_default(),
        };
        let needs_gradient =
            |input: &Tensor| is_grad_enabled() && input.defined() && input.requires_grad();
        let is_wanted = ForEachInput {
            hidden: needs_gradient(&inputs.hidden),
            weight: needs_gradient(&inputs.weight),
            bias: needs_gradient(&inputs.bias),
        };
        let (_no_graph, _unrecorded) = (tch::no_grad_guard(), pause());
        // Autocast may choose the product's type, which a product of no rows shows.
        let (no_rows, one_class) = (hidden.f_narrow(0, 0, 0)?, head.weight.f_narrow(0, 0, 1)?);
        let kind = no_rows.f_linear(&one_class, None::<Tensor>)?.f_kind()?;
        let mut counted_rows = None;
        if RawTensor::of(labels).is_on_cpu() {
            let indices = labels.f_ne(head.ignore_index)?.f_nonzero()?.f_view([-1])?;
            counted_rows = Some(indices).filter(|indices| indices.numel() < labels.numel());
        }
        Ok(Self {
            head,
            inputs,
            is_wanted,
            labels: labels.shallow_clone(),
            reduction,
            kind,
            counted_rows,
            tile_rows: 1,
        })
    }

    pub(super) fn wants_gradients(&self) -> bool {
        self.is_wanted.each().contains(&&true)
    }

    /// How many rows have their logits made.
    pub(super) fn row_count(&self) -> usize {
        self.counted_rows.as_ref().unwrap_or(&self.labels).numel()
    }

    pub(super) fn tile_count(&self) -> usize {
        self.row_count().div_ceil(self.tile_rows as usize).max(1)
    }

    fn rows_of_tile(&self, index: usize) -> Result<Rows, TchError> {
        let first = index as i64 * self.tile_rows;
        let count = self.tile_rows.min(self.row_count() as i64 - first);
        Ok(match &self.counted_rows {
            Some(indices) => Rows::Listed(indices.f_narrow(0, first, count)?),
            None => Rows::Range { first, count },
        })
    }

    /// Totals that start at zero. That of the weight goes on from `earlier` calls', if that is defined.
    pub(super) fn new_totals(&self, earlier: Tensor) -> Result<Totals, TchError> {
        let _unrecorded = pause();
        let (inputs, tiles) = (&self.inputs, self.tile_count());
        let empty = |like: &Tensor, kind| pattern_beside(like, &like.size(), kind)?.f_empty_like();
        let mut gradients = ForEachInput::<Tensor>::default();
        if self.is_wanted.hidden {
            gradients.hidden = empty(&inputs.hidden, inputs.hidden.f_kind()?)?;
            if self.counted_rows.is_some() {
                gradients.hidden = gradients.hidden.f_zero_()?;
            }
        }
        if self.is_wanted.weight {
            let kind = kind_of_total(inputs.weight.f_kind()?, self.kind, tiles);
            gradients.weight = if !earlier.defined() {
                empty(&inputs.weight, kind)?.f_zero_()?
            } else if kind == Kind::Float {
                earlier.f_to_kind(kind)?
            } else {
                earlier
            };
        }
        if self.is_wanted.bias {
            gradients.bias = empty(&inputs.bias, kind_of_sum(&inputs.bias, tiles)?)?.f_zero_()?;
        }
        Ok(Totals { gradients, tiles })
    }

    /// For a mean, the sum of the rows' weights.
    fn divisor(&self) -> Result<Option<Tensor>, TchError> {
        if self.reduction != Reduction::Mean {
            return Ok(None);
        }
        Ok(Some(
            self.head
                .weights_of(&self.labels, kind_of_loss(self.kind))?
                .f_sum(None)?,
        ))
    }

    /// The gradient of each row's loss, or one number for all. A mean over no row has a gradient of zero.
    fn scale(
        &self,
        of_loss: Option<&Tensor>,
        divisor: Option<&Tensor>,
    ) -> Result<Option<Tensor>, TchError> {
        let Some(divisor) = divisor else {
            return Ok(of_loss.map(Tensor::shallow_clone));
        };
        let share = divisor
            .f_reciprocal()?
            .f_masked_fill(&divisor.f_eq(0)?, 0)?;
        Ok(Some(match of_loss {
            Some(of_loss) => share.f_mul(of_loss)?,
            None => share,
        }))
    }

    /// Goes through the tiles. The result is the loss, without history, if that is wanted.
    pub(super) fn pass(&self, mut wanted: Wanted<'_>) -> Result<Tensor, TchError> {
        let (_no_graph, _unrecorded) = (tch::no_grad_guard(), pause());
        // No region opens here, and each tile should still reuse the pages of the one before.
        let _pooled = PooledStep::begin();
        let (head, divisor) = (self.head.cast(self.kind)?, self.divisor()?);
        let scale = self.scale(wanted.of_loss, divisor.as_ref())?;
        let mut losses = Vec::new();
        for index in 0..self.tile_count() {
            let rows = self.rows_of_tile(index)?;
            let hidden = rows.of(&self.inputs.hidden)?.f_to_kind(self.kind)?;
            let logits = head.logits(&hidden)?;
            let mut scales = match &scale {
                Some(scale) if self.reduction == Reduction::None => {
                    rows.of(scale)?.f_chunk(PARTS, 0)?
                }
                _ => Vec::new(),
            }
            .into_iter();
            let parts = logits.f_chunk(PARTS, 0)?.into_iter();
            for (mut logits, labels) in parts.zip(rows.of(&self.labels)?.f_chunk(PARTS, 0)?) {
                let log_probabilities = logits.f_log_softmax(1, kind_of_loss(self.kind))?;
                if wanted.loss {
                    losses.push(head.losses_of(&log_probabilities, &labels)?);
                }
                if wanted.gradients.is_some() {
                    let own_scale = scales.next();
                    let scale = own_scale.as_ref().or(scale.as_ref());
                    logits.f_copy_(&head.gradient_of(log_probabilities, &labels, scale)?)?;
                }
            }
            if let Some(totals) = &mut wanted.gradients {
                totals.add(&logits, &hidden, &head.weight, &rows)?;
            }
        }
        if !wanted.loss {
            return Ok(Tensor::new());
        }
        self.reduce(Tensor::f_cat(&losses, 0)?, divisor)
    }

    fn reduce(&self, losses: Tensor, divisor: Option<Tensor>) -> Result<Tensor, TchError> {
        match (self.reduction, &self.counted_rows, divisor) {
            (Reduction::None, None, _) => Ok(losses),
            (Reduction::None, Some(indices), _) => {
                let all = pattern_beside(&losses, &self.labels.size(), losses.f_kind()?)?;
                all.f_zeros_like()?.f_index_copy_(0, indices, &losses)
            }
            (_, _, Some(divisor)) => losses.f_sum(None)?.f_div(&divisor),
            (_, _, None) => losses.f_sum(None),
        }
    }

    /// For a graph of the gradients, runs the tiles again as plain code.
    pub(super) fn gradients_with_graph(
        &self,
        of_loss: &Tensor,
    ) -> Result<ForEachInput<Tensor>, TchError> {
        let of_rows = self
            .scale(Some(of_loss), self.divisor()?.as_ref())?
            .unwrap_or_default();
        let of_rows = of_rows.f_expand_as(&self.labels)?;
        // Each input gets a view of its own, since the hidden states may come from a tied weight.
        let own_view = |tensor: &Tensor| tensor.f_view_as(tensor);
        let mut head = self.head.cast(self.kind)?;
        head.weight = own_view(&head.weight)?;
        head.bias = head.bias.as_ref().map(own_view).transpose()?;
        let (mut totals, mut of_hidden) = (ForEachInput::<Tensor>::default(), Vec::new());
        let tiles =
            own_view(&self.inputs.hidden.f_to_kind(self.kind)?)?.f_split(self.tile_rows, 0)?;
        let labels = self.labels.f_split(self.tile_rows, 0)?;
        for (index, of_rows) in of_rows.f_split(self.tile_rows, 0)?.iter().enumerate() {
            let hidden = &tiles[index];
            let losses =
                without_cached_casts(|| head.loss(hidden, &labels[index], Reduction::None))?;
            let mut wanted = Vec::new();
            let inputs = [Some(hidden), Some(&head.weight), head.bias.as_ref()];
            for (input, is_wanted) in inputs.into_iter().zip(self.is_wanted.each()) {
                if *is_wanted {
                    wanted.extend(input.map(Tensor::shallow_clone));
                }
            }
            let mut found = gradients_of((&losses, of_rows), &wanted, true)?.into_iter();
            let mut next = || found.next().unwrap_or_default();
            if self.is_wanted.hidden {
                of_hidden.push(next());
            }
            if self.is_wanted.weight {
                add(&mut totals.weight, &next(), tiles.len())?;
            }
            if self.is_wanted.bias {
                add(&mut totals.bias, &next(), tiles.len())?;
            }
        }
        if self.is_wanted.hidden {
            totals.hidden = Tensor::f_cat(&of_hidden, 0)?;
        }
        Ok(totals)
    }
}
