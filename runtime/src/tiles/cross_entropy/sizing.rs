//! Chooses the head's tiles from its shapes, so that it never takes more than the plain loss.

use tch::TchError;

use super::fused::FusedLoss;
use super::head::kind_of_loss;
use super::totals::{FEW_TILES, PARTS, kind_of_total};
use crate::slices::bytes_of;
use crate::tiles::tiling::{FEWEST_TOKENS, Tiling};

/// Tiles must save this share of the plain peak, which covers the small tensors that are not counted.
const LEAST_SAVING_SHARE: usize = 16;

/// All sizes are in bytes, and leave out the weight's cast, which both forms make.
struct Sizes<'a> {
    loss: &'a FusedLoss,
    classes: usize,
    width: usize,
    weight_kind: tch::Kind,
    hidden_gradient: usize,
}

/// The rows of a tile. There are none if the plain loss takes no more memory than any tiles would.
pub(super) fn rows(tiling: &Tiling, loss: &FusedLoss) -> Result<Option<i64>, TchError> {
    let (count, hidden) = (loss.row_count().max(1), &loss.inputs.hidden);
    if let Some(rows) = tiling.chosen_rows() {
        return Ok(Some(rows.min(loss.labels.numel().max(1) as i64)));
    }
    let (classes, width) = loss.inputs.weight.size2()?;
    let hidden_bytes = bytes_of(hidden)?;
    let sizes = Sizes {
        loss,
        classes: classes as usize,
        width: width as usize,
        weight_kind: loss.inputs.weight.f_kind()?,
        hidden_gradient: if loss.is_wanted.hidden {
            hidden_bytes
        } else {
            0
        },
    };
    let fitting = (tiling.tile_bytes(hidden) / sizes.logits_with_work(1)).max(FEWEST_TOKENS);
    let most_rows = (1 << fitting.ilog2()).min(count);
    // A few tiles need no wide total, so they may take less than many smaller ones do.
    let of_few_tiles = count.div_ceil(FEW_TILES);
    let mut candidates = [
        most_rows,
        most_rows.div_ceil(2),
        most_rows.div_ceil(4),
        of_few_tiles,
    ];
    if of_few_tiles > most_rows && sizes.tiled_peak(of_few_tiles) < sizes.tiled_peak(most_rows) {
        candidates[0] = of_few_tiles;
    }
    let wanted_peak = sizes.plain_peak() - sizes.plain_peak() / LEAST_SAVING_SHARE;
    let found = candidates
        .into_iter()
        .find(|rows| sizes.tiled_peak(*rows) <= wanted_peak);
    Ok(found.map(|rows| rows as i64))
}

impl Sizes<'_> {
    /// As much again as the logits take goes to the probabilities of a part of them.
    fn logits_with_work(&self, rows: usize) -> usize {
        2 * rows * self.classes * self.loss.kind.elt_size_in_bytes()
    }

    fn weight_gradient(&self, kind: tch::Kind) -> usize {
        usize::from(self.loss.is_wanted.weight)
            * self.classes
            * self.width
            * kind.elt_size_in_bytes()
    }

    fn plain_peak(&self) -> usize {
        let (kind, logits) = (self.loss.kind, self.loss.labels.numel() * self.classes);
        let wide_logits = logits * kind_of_loss(kind).elt_size_in_bytes();
        if !self.loss.wants_gradients() {
            return 2 * wide_logits;
        }
        // The softmax's backward has its result and two gradients. The product's has the logits' gradient.
        let at_product =
            logits * kind.elt_size_in_bytes() + self.weight_gradient(kind) + self.hidden_gradient;
        (3 * wide_logits).max(at_product)
    }

    fn tiled_peak(&self, rows: usize) -> usize {
        let kind = self.loss.kind;
        let total_kind =
            kind_of_total(self.weight_kind, kind, self.loss.row_count().div_ceil(rows));
        // A tile's hidden states may be copied and cast, and so may their gradient.
        let mut passing = self.logits_with_work(rows)
            + 2 * rows * self.width * kind_of_loss(kind).elt_size_in_bytes();
        if total_kind != kind {
            passing += self.weight_gradient(kind) / PARTS as usize;
        }
        if total_kind != self.weight_kind {
            passing = passing.max(self.weight_gradient(self.weight_kind));
        }
        self.weight_gradient(total_kind) + self.hidden_gradient + passing
    }
}
