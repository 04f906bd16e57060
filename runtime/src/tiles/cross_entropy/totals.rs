//! The head's gradients, which are added up from tile to tile.

use tch::{Kind, TchError, Tensor};

use crate::tiles::sums::add;

/// What is wider than the logits is made for this share of a tile at a time, so it adds little.
pub(super) const PARTS: i64 = 16;
/// Rounding a total to bf16 this often adds less error than the logits' own rounding.
pub(super) const FEW_TILES: usize = 4;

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

/// The rows of one tile.
pub(super) enum Rows {
    Range {
        first: i64,
        count: i64,
    },
    /// Ignored rows are left out, and these are the indices of the others.
    Listed(Tensor),
}

impl Rows {
    pub(super) fn of(&self, whole: &Tensor) -> Result<Tensor, TchError> {
        match self {
            Self::Range { first, count } => whole.f_narrow(0, *first, *count),
            Self::Listed(indices) => whole.f_index_select(0, indices),
        }
    }

    fn write(&self, whole: &mut Tensor, rows: &Tensor) -> Result<(), TchError> {
        match self {
            Self::Range { .. } => self.of(whole)?.f_copy_(rows),
            Self::Listed(indices) => whole
                .f_index_copy_(0, indices, &rows.f_to_kind(whole.f_kind()?)?)
                .map(drop),
        }
    }
}

/// The type in which a weight's gradient is added up over so many tiles, whose product has the type `kind`.
pub(super) fn kind_of_total(weight: Kind, kind: Kind, tiles: usize) -> Kind {
    match kind {
        Kind::BFloat16 | Kind::Half if tiles > FEW_TILES || weight != kind => Kind::Float,
        _ => kind,
    }
}

/// A gradient that is not wanted is undefined.
pub(super) struct Totals {
    pub(super) gradients: ForEachInput<Tensor>,
    pub(super) tiles: usize,
}

impl Totals {
    /// Adds what follows from the gradient of one tile's logits.
    pub(super) fn add(
        &mut self,
        of_logits: &Tensor,
        hidden: &Tensor,
        weight: &Tensor,
        rows: &Rows,
    ) -> Result<(), TchError> {
        let totals = &mut self.gradients;
        if totals.hidden.defined() {
            rows.write(&mut totals.hidden, &of_logits.f_mm(weight)?)?;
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
