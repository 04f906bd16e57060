//! The head's loss and gradients in one pass, in which each tile's logits turn into their gradient.

use tch::{Kind, Reduction, TchError, Tensor};
use tch_checkpoint_bridge::{PooledStep, RawTensor, gradients_of, is_grad_enabled};

use super::head::{Head, kind_of_loss};
use super::totals::{ForEachInput, PARTS, Totals};
use crate::engine::guard::pause;
use crate::engine::saved::SavedVersion;
use crate::tiles::ahead;
use crate::tiles::sums::add;
use crate::tiles::tiling::{Tiling, shape};

/// One call of the loss, whose result is a sum or a mean.
pub(super) struct FusedLoss {
    head: Head,
    /// The bias is undefined if the head has none.
    inputs: ForEachInput<Tensor>,
    is_wanted: ForEachInput<bool>,
    labels: Tensor,
    /// The type of the product.
    kind: Kind,
    /// For a mean, how many rows count.
    count: Option<Tensor>,
    /// For a mean, the weight of each of those rows.
    share: Option<Tensor>,
}

impl FusedLoss {
    pub(super) fn new(
        head: Head,
        hidden: &Tensor,
        labels: &Tensor,
        kind: Kind,
        count: Option<Tensor>,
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
        let mut share = None;
        if let Some(count) = &count {
            let count = count.f_clamp_min(1)?.f_to_kind(kind_of_loss(kind))?;
            share = Some(count.f_reciprocal()?);
        }
        Ok(Self {
            head,
            inputs,
            is_wanted,
            labels: labels.shallow_clone(),
            kind,
            count,
            share,
        })
    }

    fn wants_gradients(&self) -> bool {
        self.is_wanted.each().contains(&&true)
    }

    /// The loss, whose backward only scales the gradients that are taken here.
    pub(super) fn run(self, tiling: &Tiling) -> Result<Tensor, TchError> {
        let (loss, totals) = self.loss_and_gradients(tiling)?;
        let Some(in_step) = &tiling.in_step else {
            return Ok(loss);
        };
        if !self.wants_gradients() {
            return Ok(loss);
        }
        in_step.site.count_regions(tiling.count());
        // The report counts each tile as a call, and the first has been counted.
        for _ in 1..tiling.count() {
            in_step.site.count_call();
        }
        let inputs = self.inputs.each().map(Tensor::shallow_clone);
        let mut versions = Vec::new();
        for tensor in inputs.iter().chain([&self.labels]) {
            if tensor.defined() {
                versions.push((
                    SavedVersion::new(RawTensor::of(tensor).version()),
                    shape(tensor),
                ));
            }
        }
        let rows = tiling.rows;
        let again = move |gradient: &Tensor| {
            for (version, shape) in &versions {
                version.check(shape)?;
            }
            Ok(self.gradients_with_graph(gradient, rows)?.into_vec())
        };
        ahead::attach(
            &loss,
            &inputs,
            totals.gradients.into_vec(),
            Box::new(again),
            in_step,
        )?;
        Ok(loss)
    }

    fn loss_and_gradients(&self, tiling: &Tiling) -> Result<(Tensor, Totals), TchError> {
        let (_no_graph, _unrecorded) = (tch::no_grad_guard(), pause());
        // No region opens here, and each tile should still reuse the pages of the one before.
        let _pooled = PooledStep::begin();
        let mut totals = Totals::new(&self.inputs, &self.is_wanted, self.kind, tiling.count())?;
        let head = self.head.cast(self.kind)?;
        let mut losses = Vec::new();
        for (index, tile) in tiling
            .split([&self.inputs.hidden, &self.labels])?
            .iter()
            .enumerate()
        {
            let [hidden, labels] = &tile.slices;
            let hidden = hidden.f_to_kind(self.kind)?;
            let logits = head.logits(&hidden)?;
            let parts = logits.f_chunk(PARTS, 0)?;
            for (mut logits, labels) in parts.into_iter().zip(labels.f_chunk(PARTS, 0)?) {
                let log_probabilities = logits.f_log_softmax(1, kind_of_loss(self.kind))?;
                losses.push(head.loss_of(&log_probabilities, &labels)?);
                if self.wants_gradients() {
                    let share = self.share.as_ref();
                    logits.f_copy_(&head.gradient_of(log_probabilities, &labels, share)?)?;
                }
            }
            totals.add(&logits, &hidden, &head.weight, index as i64 * tiling.rows)?;
        }
        let mut loss = Tensor::f_stack(&losses, 0)?.f_sum(None)?;
        if let Some(count) = &self.count {
            loss = loss.f_div(count)?;
        }
        Ok((loss, totals))
    }

    /// For a graph of the gradients, runs the tiles again as plain code.
    fn gradients_with_graph(
        &self,
        of_loss: &Tensor,
        rows: i64,
    ) -> Result<ForEachInput<Tensor>, TchError> {
        let of_sum = match &self.share {
            Some(share) => of_loss.f_mul(share)?,
            None => of_loss.shallow_clone(),
        };
        // Each input gets a view of its own, since the hidden states may come from a tied weight.
        let own_view = |tensor: &Tensor| tensor.f_to_kind(self.kind)?.f_view_as(tensor);
        let head = Head {
            weight: own_view(&self.head.weight)?,
            bias: self.head.bias.as_ref().map(own_view).transpose()?,
            ..self.head
        };
        let (mut totals, mut of_rows) = (ForEachInput::<Tensor>::default(), Vec::new());
        let tiles = own_view(&self.inputs.hidden)?.f_split(rows, 0)?;
        for (hidden, labels) in tiles.iter().zip(self.labels.f_split(rows, 0)?) {
            let loss = head.loss(hidden, &labels, Reduction::Sum)?;
            let mut wanted = Vec::new();
            let inputs = [Some(hidden), Some(&head.weight), head.bias.as_ref()];
            for (input, is_wanted) in inputs.into_iter().zip(self.is_wanted.each()) {
                if *is_wanted {
                    wanted.extend(input.map(Tensor::shallow_clone));
                }
            }
            let mut found = gradients_of((&loss, &of_sum), &wanted, true)?.into_iter();
            let mut next = || found.next().unwrap_or_default();
            if self.is_wanted.hidden {
                of_rows.push(next());
            }
            if self.is_wanted.weight {
                add(&mut totals.weight, &next(), tiles.len())?;
            }
            if self.is_wanted.bias {
                add(&mut totals.bias, &next(), tiles.len())?;
            }
        }
        if self.is_wanted.hidden {
            totals.hidden = Tensor::f_cat(&of_rows, 0)?;
        }
        Ok(totals)
    }
}

impl Head {
    fn cast(&self, kind: Kind) -> Result<Self, TchError> {
        Ok(Self {
            weight: self.weight.f_to_kind(kind)?,
            bias: match &self.bias {
                Some(bias) => Some(bias.f_to_kind(kind)?),
                None => None,
            },
            ..*self
        })
    }

    /// The sum of these rows' losses. It also refuses a label that is no class.
    fn loss_of(&self, log_probabilities: &Tensor, labels: &Tensor) -> Result<Tensor, TchError> {
        let loss = log_probabilities.f_nll_loss(
            labels,
            None::<Tensor>,
            Reduction::Sum,
            self.ignore_index,
        )?;
        if self.label_smoothing == 0.0 {
            return Ok(loss);
        }
        let means = log_probabilities.f_mean_dim(1, false, None)?;
        let counted = means.f_masked_fill(&labels.f_eq(self.ignore_index)?, 0)?;
        loss.f_lerp(&counted.f_sum(None)?.f_neg()?, self.label_smoothing)
    }

    /// The logits' gradient: the probabilities less the targets, in the place of their logarithms.
    fn gradient_of(
        &self,
        mut gradient: Tensor,
        labels: &Tensor,
        share: Option<&Tensor>,
    ) -> Result<Tensor, TchError> {
        let (labels, smoothing) = (labels.f_unsqueeze(1)?, self.label_smoothing);
        let counts = labels.f_ne(self.ignore_index)?;
        let weights = counts.f_to_kind(gradient.f_kind()?)?;
        gradient = gradient.f_exp_()?;
        if smoothing > 0.0 {
            gradient = gradient.f_sub_scalar_(smoothing / shape(&gradient)[1] as f64)?;
        }
        let targets = weights.f_mul_scalar(smoothing - 1.0)?;
        gradient = gradient.f_scatter_add_(1, &labels.f_mul(&counts)?, &targets)?;
        match share {
            Some(share) => gradient.f_mul_(&weights.f_mul(share)?),
            None => gradient.f_mul_(&weights),
        }
    }
}
