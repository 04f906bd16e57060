//! Sums over many tiles, in enough bits that they are as accurate as one product over all rows.

use tch::{Kind, TchError, Tensor};
use tch_checkpoint_bridge::RawTensor;

/// A sum of two terms is rounded once, whatever its type.
pub(super) const MOST_NARROW_TERMS: usize = 2;
/// A sum of this many terms loses next to nothing in fp32.
const FEW_TERMS: usize = 8;
/// libtorch adds up a bias's gradient by halves. A matrix's is a running sum, as ours is.
const SMALL_ELEMENTS: usize = 1 << 16;
/// The CPU converts a whole operand before it mixes types, so it gets this many elements at a time.
const PIECE_ELEMENTS: usize = 1 << 20;

/// The type in which to add up so many terms like this one.
pub(super) fn kind_of_sum(term: &Tensor, terms: usize) -> Result<Kind, TchError> {
    let has_fp64 = RawTensor::of(term)
        .dense()
        .is_some_and(|it| it.device().has_fp64());
    Ok(match term.f_kind()? {
        Kind::Half | Kind::BFloat16 if terms > MOST_NARROW_TERMS => Kind::Float,
        Kind::Float if terms > FEW_TERMS && term.numel() <= SMALL_ELEMENTS && has_fp64 => {
            Kind::Double
        }
        kind => kind,
    })
}

/// Adds one of `terms` terms to a total, which starts undefined. The total never aliases a term.
pub(super) fn add(total: &mut Tensor, term: &Tensor, terms: usize) -> Result<(), TchError> {
    if !total.defined() {
        *total = term.f_to_dtype(kind_of_sum(term, terms)?, false, true)?;
    } else if total.requires_grad() || term.requires_grad() || total.is_sparse() || term.is_sparse()
    {
        // libtorch adds a sparse tensor to a dense one, but not the other way round.
        let (one, other) = if total.is_sparse() {
            (term, &*total)
        } else {
            (&*total, term)
        };
        *total = one.f_add(other)?;
    } else {
        for (mut total, term) in pieces(total, term)?.into_iter().zip(pieces(term, total)?) {
            drop(total.f_add_(&term)?);
        }
    }
    Ok(())
}

/// Multiplies a total in place by a tensor of one number.
pub(super) fn scale(total: &mut Tensor, factor: &Tensor) -> Result<(), TchError> {
    let device = |tensor| RawTensor::of(tensor).dense().map(|it| it.device());
    let factor = if device(total) == device(factor) {
        factor.shallow_clone()
    } else {
        factor.f_to_device(total.device())?
    };
    if total.is_sparse() || !matches!(total.f_kind()?, Kind::Half | Kind::BFloat16) {
        return total.f_mul_(&factor.f_reshape([0_i64; 0])?).map(drop);
    }
    // A factor without dimensions would first be rounded to the total's type.
    let factor = factor
        .f_to_kind(Kind::Float)?
        .f_reshape(vec![1; total.dim()])?;
    for mut piece in pieces(total, &factor)? {
        drop(piece.f_mul_(&factor)?);
    }
    Ok(())
}

/// Cuts `tensor` into the pieces in which it is combined with `other`.
fn pieces(tensor: &Tensor, other: &Tensor) -> Result<Vec<Tensor>, TchError> {
    let is_on_cpu = RawTensor::of(tensor)
        .dense()
        .is_some_and(|it| it.device().is_cpu());
    match tensor.numel().div_ceil(PIECE_ELEMENTS) {
        count @ 2.. if is_on_cpu && tensor.f_kind()? != other.f_kind()? => {
            tensor.f_chunk(count as i64, 0)
        }
        _ => Ok(vec![tensor.shallow_clone()]),
    }
}
