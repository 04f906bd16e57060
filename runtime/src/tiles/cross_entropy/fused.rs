//! The head's loss and gradients in one pass, in which each tile's logits turn into their gradient.

use tch::{Kind, Reduction, TchError, Tensor};
use tch_checkpoint_bridge::{PooledStep, RawTensor, gradients_of, is_grad_enabled};

use super::{Head, kind_of_loss};
use crate::tiles::ahead::{self, Again};
use crate::tiles::sums::{add, kind_of_sum};
use crate::tiles::tiling::{Tiling, shape};
use crate::engine::context::pause;
use crate::engine::saved::SavedVersion;

/// What is wider than the logits is made for this share of a tile at a time.
const PARTS: i64 = 16;
/// Rounding a total to bf16 this often adds less error than the logits' own rounding.
const FEW_TILES: usize = 4;

/// The gradients of the hidden states, the weight and the bias. One that is not wanted is undefined.
struct Totals([Tensor; 3]);

/// The sum of the rows' losses, divided by `count` if there is one. The product's type is `kind`.
pub(super) fn loss(
    head: Head,
    tiling: &Tiling,
    [hidden, labels]: [&Tensor; 2],
    kind: Kind,
    count: Option<Tensor>,
) -> Result<Tensor, TchError> {
    let bias = head
        .bias
        .as_ref()
        .map_or_else(Tensor::new, Tensor::shallow_clone);
    let inputs = [hidden.shallow_clone(), head.weight.shallow_clone(), bias];
    let is_wanted =
        (inputs.each_ref()).map(|it| is_grad_enabled() && it.defined() && it.requires_grad());
    let share = match &count {
        Some(count) => Some(
            count
                .f_clamp_min(1)?
                .f_to_kind(kind_of_loss(kind))?
                .f_reciprocal()?,
        ),
        None => None,
    };
    let (loss, Totals(totals)) = {
        let (_no_graph, _unrecorded) = (tch::no_grad_guard(), pause());
        // No region opens here, and each tile should still reuse the pages of the one before.
        let _pooled = PooledStep::begin();
        let mut totals = Totals::new(&inputs, is_wanted, kind, tiling.count())?;
        let head = head.cast(kind)?;
        let mut losses = Vec::new();
        for (index, part) in tiling.split([hidden, labels])?.iter().enumerate() {
            let (hidden, labels) = (part.slices[0].f_to_kind(kind)?, &part.slices[1]);
            let logits = head.logits(&hidden)?;
            for (mut logits, labels) in logits
                .f_chunk(PARTS, 0)?
                .into_iter()
                .zip(labels.f_chunk(PARTS, 0)?)
            {
                let log_probabilities = logits.f_log_softmax(1, kind_of_loss(kind))?;
                losses.push(head.loss_of(&log_probabilities, &labels)?);
                if is_wanted.contains(&true) {
                    logits.f_copy_(&head.gradient_of(
                        log_probabilities,
                        &labels,
                        share.as_ref(),
                    )?)?;
                }
            }
            totals.add(
                &logits,
                (&hidden, &head.weight),
                index as i64 * tiling.rows,
                tiling.count(),
            )?;
        }
        let sum = Tensor::f_stack(&losses, 0)?.f_sum(None)?;
        (
            count.map_or(Ok(sum.shallow_clone()), |count| sum.f_div(&count))?,
            totals,
        )
    };
    if let Some(account) = tiling
        .account
        .as_ref()
        .filter(|_| is_wanted.contains(&true))
    {
        account.row.figures.lock().regions += tiling.count();
        let again = again(
            head,
            (&inputs, is_wanted),
            labels,
            (kind, tiling.rows),
            share,
        );
        ahead::attach(&loss, (&inputs, totals.into()), again, account)?;
    }
    Ok(loss)
}

impl Head {
    fn cast(&self, kind: Kind) -> Result<Self, TchError> {
        Ok(Self {
            weight: self.weight.f_to_kind(kind)?,
            bias: self
                .bias
                .as_ref()
                .map(|bias| bias.f_to_kind(kind))
                .transpose()?,
            ..*self
        })
    }

    /// It also refuses a label that is no class.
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

impl Totals {
    fn new(
        inputs: &[Tensor; 3],
        is_wanted: [bool; 3],
        kind: Kind,
        tiles: usize,
    ) -> Result<Self, TchError> {
        let [hidden, weight, bias] = inputs;
        let zeros = |like: &Tensor, kind| {
            let corner = like.f_as_strided([0_i64; 0], [0_i64; 0], None)?;
            corner.f_to_kind(kind)?.f_expand_as(like)?.f_zeros_like()
        };
        let mut totals = [(); 3].map(|()| Tensor::new());
        if is_wanted[0] {
            totals[0] = hidden.f_empty_like()?;
        }
        if is_wanted[1] {
            let stays = kind != Kind::BFloat16 || tiles <= FEW_TILES && weight.f_kind()? == kind;
            totals[1] = zeros(weight, if stays { kind } else { Kind::Float })?;
        }
        if is_wanted[2] {
            totals[2] = zeros(bias, kind_of_sum(bias, tiles)?)?;
        }
        Ok(Self(totals))
    }

    /// Adds the gradients that follow from that of the logits of the rows from `first` on.
    fn add(
        &mut self,
        gradient: &Tensor,
        (hidden, weight): (&Tensor, &Tensor),
        first: i64,
        tiles: usize,
    ) -> Result<(), TchError> {
        let [of_hidden, of_weight, of_bias] = &mut self.0;
        if of_hidden.defined() {
            let mut rows = of_hidden.f_narrow(0, first, shape(hidden)[0])?;
            rows.f_copy_(&gradient.f_mm(weight)?)?;
        }
        let columns = gradient.f_tr()?;
        if of_weight.defined() && of_weight.f_kind()? == gradient.f_kind()? {
            drop(of_weight.f_addmm_(&columns, hidden)?);
        } else if of_weight.defined() {
            for (mut total, columns) in of_weight
                .f_chunk(PARTS, 0)?
                .into_iter()
                .zip(columns.f_chunk(PARTS, 0)?)
            {
                add(&mut total, &columns.f_mm(hidden)?, tiles)?;
            }
        }
        if of_bias.defined() {
            add(of_bias, &gradient.f_sum_dim_intlist(0, false, None)?, tiles)?;
        }
        Ok(())
    }
}

/// For a graph of the gradients, runs the tiles again as plain code.
fn again(
    head: Head,
    (inputs, is_wanted): (&[Tensor; 3], [bool; 3]),
    labels: &Tensor,
    (kind, rows): (Kind, i64),
    share: Option<Tensor>,
) -> Again {
    let (hidden, labels) = (inputs[0].shallow_clone(), labels.shallow_clone());
    let read = inputs.iter().chain([&labels]).filter(|it| it.defined());
    let versions =
        Vec::from_iter(read.map(|it| (SavedVersion::new(RawTensor::of(it).version()), shape(it))));
    Box::new(move |gradient| {
        (versions.iter()).try_for_each(|(version, shape)| version.check(shape))?;
        let gradient = share
            .as_ref()
            .map_or(Ok(gradient.shallow_clone()), |share| gradient.f_mul(share))?;
        // Views of their own, since the hidden states may have been made from a tied weight.
        let own = |tensor: &Tensor| tensor.f_to_kind(kind)?.f_view_as(tensor);
        let head = Head {
            weight: own(&head.weight)?,
            bias: head.bias.as_ref().map(own).transpose()?,
            ..head
        };
        let (mut of_rows, mut totals) = (Vec::new(), [(); 3].map(|()| Tensor::new()));
        let parts = own(&hidden)?.f_split(rows, 0)?;
        for (hidden, labels) in parts.iter().zip(labels.f_split(rows, 0)?) {
            let loss = head.loss(hidden, &labels, Reduction::Sum)?;
            let inputs = [Some(hidden), Some(&head.weight), head.bias.as_ref()];
            let wanted = Vec::from_iter((0..3).filter(|index| is_wanted[*index]));
            let inputs = Vec::from_iter(
                wanted
                    .iter()
                    .filter_map(|index| Some(inputs[*index]?.shallow_clone())),
            );
            for (index, found) in
                wanted
                    .into_iter()
                    .zip(gradients_of((&loss, &gradient), &inputs, true)?)
            {
                match index {
                    0 => of_rows.push(found),
                    _ => add(&mut totals[index], &found, parts.len())?,
                }
            }
        }
        if is_wanted[0] {
            totals[0] = Tensor::f_cat(&of_rows, 0)?;
        }
        Ok(totals.into())
    })
}
