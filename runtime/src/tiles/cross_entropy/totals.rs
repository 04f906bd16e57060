//! The head's gradients, which are added up from tile to tile.

use tch::{Kind, TchError, Tensor};

use crate::tiles::sums::{add, kind_of_sum};
use crate::tiles::tiling::shape;

/// What is wider than the logits is made for this share of a tile at a time, so it adds little.
pub(super) const PARTS: i64 = 16;
/// Rounding a total to bf16 this often adds less error than the logits' own rounding.
const FEW_TILES: usize = 4;

/// Something for each of the tensors that the loss has a gradient for.
#[derive(Default)]
pub(super) struct ForEachInput<T> {
    pub(super) hidden: T,
    pub(super) weight: T,
    pub(super) bias: T,
}

impl<T> ForEachInput<T> {
    /// In the order of the autograd node's inputs.
    pub(super) fn each(&self) -> [&T; 3] {
        [&self.hidden, &self.weight, &self.bias]
    }

    pub(super) fn into_vec(self) -> Vec<T> {
        vec![self.hidden, self.weight, self.bias]
    }
}

/// A gradient that is not wanted is undefined.
pub(super) struct Totals {
    pub(super) gradients: ForEachInput<Tensor>,
    tiles: usize,
}

impl Totals {
    /// Zeros for a sum over so many tiles, whose product has the type `kind`.
    pub(super) fn new(
        inputs: &ForEachInput<Tensor>,
        is_wanted: &ForEachInput<bool>,
        kind: Kind,
        tiles: usize,
    ) -> Result<Self, TchError> {
        let mut gradients = ForEachInput::<Tensor>::default();
        if is_wanted.hidden {
            gradients.hidden = inputs.hidden.f_empty_like()?;
        }
        if is_wanted.weight {
            let is_accurate =
                kind != Kind::BFloat16 || (tiles <= FEW_TILES && inputs.weight.f_kind()? == kind);
            let kind_of_total = if is_accurate { kind } else { Kind::Float };
            gradients.weight = zeros_like(&inputs.weight, kind_of_total)?;
        }
        if is_wanted.bias {
            gradients.bias = zeros_like(&inputs.bias, kind_of_sum(&inputs.bias, tiles)?)?;
        }
        Ok(Self { gradients, tiles })
    }

    /// Adds what follows from the gradient of one tile's logits. The tile begins at `first_row`.
    pub(super) fn add(
        &mut self,
        of_logits: &Tensor,
        hidden: &Tensor,
        weight: &Tensor,
        first_row: i64,
    ) -> Result<(), TchError> {
        let totals = &mut self.gradients;
        if totals.hidden.defined() {
            let mut rows = totals.hidden.f_narrow(0, first_row, shape(hidden)[0])?;
            rows.f_copy_(&of_logits.f_mm(weight)?)?;
        }
        let columns = of_logits.f_tr()?;
        if totals.weight.defined() && totals.weight.f_kind()? == of_logits.f_kind()? {
            drop(totals.weight.f_addmm_(&columns, hidden)?);
        } else if totals.weight.defined() {
            let parts = totals.weight.f_chunk(PARTS, 0)?;
            for (mut total, columns) in parts.into_iter().zip(columns.f_chunk(PARTS, 0)?) {
                add(&mut total, &columns.f_mm(hidden)?, self.tiles)?;
            }
        }
        if totals.bias.defined() {
            add(
                &mut totals.bias,
                &of_logits.f_sum_dim_intlist(0, false, None)?,
                self.tiles,
            )?;
        }
        Ok(())
    }
}

/// Zeros of another type, made from one element of `tensor`, because tch cannot name every device.
fn zeros_like(tensor: &Tensor, kind: Kind) -> Result<Tensor, TchError> {
    let element = tensor.f_as_strided([0_i64; 0], [0_i64; 0], None)?;
    element.f_to_kind(kind)?.f_expand_as(tensor)?.f_zeros_like()
}
