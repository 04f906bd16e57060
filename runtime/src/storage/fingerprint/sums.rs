//! Adds up a storage's elements along two directions, in one pass over it.
//!
//! The elements are laid out in rows of `COLUMNS`, and the rows in blocks of `BLOCK_ROWS`:
//!
//! ```text
//!   block 0     a a a a a  \
//!               a a a a a   |  one sum for each block,
//!   block 1     b b b b b   |
//!               b b b b b  /
//!   last rows   c c c c c      and one for each column of the blocks, and of the last rows.
//!   rest        d d            These few elements are kept as they are.
//! ```
//!
//! One sum of everything would not change when two elements trade places. These do, unless both
//! are in the same column of the same block. So they show any two swapped rows of a tensor, but for
//! rows that are narrower than `BLOCK_ROWS` elements and a multiple of `COLUMNS` rows apart.
//!
//! libtorch does the adding, so it is fast on any device, on all threads and in a debug build.

use tch::{Kind, Tensor};
use tch_checkpoint_bridge::{Dense, RawTensor, Storage};

use super::tolerance::Tolerance;
use crate::base::error::{Error, Result};
use crate::op::precision::Precision;

/// A storage of up to this size is not added up, and its fingerprint is its own bytes. That covers
/// biases and norms' scales of usual widths.
pub(super) const WHOLE_BYTES: usize = 4096;
/// This is a prime, so that a column lines up with no usual dimension of a tensor.
const COLUMNS: usize = 509;
/// The first pass leaves one sum for this many elements, so the later passes cost a few percent of
/// it. It is odd, because an even number of changed sign bits adds up to nothing in a word.
const BLOCK_ROWS: usize = 63;

/// How a storage of some size is divided.
pub(super) struct Grid {
    /// The type as which its bytes are added.
    kind: Kind,
    blocks: usize,
    last_rows: usize,
    bytes: usize,
}

/// Some of a grid's sums, which lie together.
struct Group {
    count: usize,
    kind: Kind,
    /// How many elements went into each.
    terms: usize,
}

impl Grid {
    pub(super) fn new(bytes: usize, tolerance: Tolerance) -> Self {
        let kind = match tolerance {
            Tolerance::Rounding {
                kind: Some(kind), ..
            } => kind,
            Tolerance::Rounding { kind: None, .. } | Tolerance::Exact => Kind::Int64,
        };
        let row_bytes = COLUMNS * kind.elt_size_in_bytes();
        let rows = if bytes <= WHOLE_BYTES {
            0
        } else {
            bytes / row_bytes
        };
        Self {
            kind,
            blocks: rows / BLOCK_ROWS,
            last_rows: rows % BLOCK_ROWS,
            bytes,
        }
    }

    /// The most that [`Self::fold`] allocates for a storage of this size, whatever its type.
    pub(super) fn working_bytes(storage_bytes: usize) -> usize {
        if storage_bytes <= WHOLE_BYTES {
            return 0;
        }
        // The first pass's sums can be twice as wide as the elements. Then come two rows of sums,
        // and their copy in the result, which has the rest too.
        2 * storage_bytes / BLOCK_ROWS + 5 * COLUMNS * size_of::<i64>()
    }

    /// The size of all its whole blocks.
    pub(super) fn block_bytes(&self) -> usize {
        self.blocks * BLOCK_ROWS * self.row_bytes()
    }

    /// The first pass: a sum for each column of each block.
    pub(super) fn fold_blocks(&self, storage: &Storage) -> Result<Tensor> {
        let shape = [self.blocks, BLOCK_ROWS, COLUMNS].map(|size| size as i64);
        let blocks = elements(storage, 0, self.block_bytes(), self.kind)?.f_view(shape)?;
        self.sum(&blocks, 1)
    }

    /// The sums, and then the rest, on the storage's device.
    pub(super) fn fold(&self, storage: &Storage) -> Result<Storage> {
        let mut sums = Vec::new();
        if self.blocks > 0 {
            let folded = self.fold_blocks(storage)?;
            sums.extend([self.sum(&folded, 0)?, self.sum(&folded, 1)?]);
        }
        if self.last_rows > 0 {
            let bytes = self.last_rows * self.row_bytes();
            let rows = elements(storage, self.block_bytes(), bytes, self.kind)?;
            sums.push(self.sum(&rows.f_view([-1, COLUMNS as i64])?, 0)?);
        }
        if sums.is_empty() {
            return Ok(storage.clone());
        }
        let mut parts = Vec::new();
        for sum in sums {
            parts.push(sum.f_view_dtype(Kind::Uint8)?);
        }
        let rest = self.rest_bytes();
        parts.push(elements(storage, self.bytes - rest, rest, Kind::Uint8)?);
        storage_of(&Tensor::f_cat(&parts, 0)?)
    }

    /// Whether two results of [`Self::fold`], on the host, differ by no more than rounding.
    ///
    /// A sum's error is measured against that sum and the typical sum together, because a sum that
    /// happens to be near zero has as large an error as any other.
    pub(super) fn are_close(
        &self,
        one: &Storage,
        other: &Storage,
        precision: Precision,
    ) -> Result<bool> {
        let (one, other) = (self.scaled_sums(one)?, self.scaled_sums(other)?);
        let typical = root_mean_square(&one);
        let is_close = |(one, other): (&f64, &f64)| {
            if !one.is_finite() {
                return !other.is_finite();
            }
            (one - other).abs() <= precision.tolerance() * (one.abs() + typical)
        };
        Ok(one.iter().zip(&other).all(is_close))
    }

    /// Each sum over the root of its number of terms. That is how a sum of rounding errors grows, so
    /// long and short sums can then share one tolerance.
    fn scaled_sums(&self, folded: &Storage) -> Result<Vec<f64>> {
        let (mut all, mut offset) = (Vec::new(), 0);
        for group in self.groups() {
            let bytes = group.count * group.kind.elt_size_in_bytes();
            let sums = elements(folded, offset, bytes, group.kind)?.f_to_kind(Kind::Double)?;
            let scale = (group.terms as f64).sqrt();
            all.extend(Vec::<f64>::try_from(sums)?.iter().map(|sum| sum / scale));
            offset += bytes;
        }
        Ok(all)
    }

    /// What [`Self::fold`] returns, in order.
    fn groups(&self) -> Vec<Group> {
        let sums = |count, terms| Group {
            count,
            kind: self.sum_kind(),
            terms,
        };
        let mut groups = vec![
            sums(COLUMNS, self.blocks * BLOCK_ROWS),
            sums(self.blocks, BLOCK_ROWS * COLUMNS),
            sums(COLUMNS, self.last_rows),
            Group {
                count: self.rest_bytes() / self.kind.elt_size_in_bytes(),
                kind: self.kind,
                terms: 1,
            },
        ];
        groups.retain(|group| group.count > 0 && group.terms > 0);
        groups
    }

    fn sum(&self, tensor: &Tensor, dimension: i64) -> Result<Tensor> {
        Ok(tensor.f_sum_dim_intlist(dimension, false, self.sum_kind())?)
    }

    /// A sum in 16 bits would round away most differences.
    fn sum_kind(&self) -> Kind {
        match self.kind {
            Kind::Half | Kind::BFloat16 => Kind::Float,
            wide => wide,
        }
    }

    fn row_bytes(&self) -> usize {
        COLUMNS * self.kind.elt_size_in_bytes()
    }

    fn rest_bytes(&self) -> usize {
        self.bytes - self.block_bytes() - self.last_rows * self.row_bytes()
    }
}

/// The numbers that are not finite are left out.
fn root_mean_square(numbers: &[f64]) -> f64 {
    let finite = || numbers.iter().filter(|number| number.is_finite());
    let squares: f64 = finite().map(|number| number * number).sum();
    (squares / finite().count().max(1) as f64).sqrt()
}

/// A part of a storage, as a flat tensor.
fn elements(storage: &Storage, offset: usize, bytes: usize, kind: Kind) -> Result<Tensor> {
    let part = storage
        .byte_view()?
        .f_narrow(0, offset as i64, bytes as i64)?;
    Ok(part.f_view_dtype(kind)?)
}

pub(super) fn storage_of(tensor: &Tensor) -> Result<Storage> {
    let dense = RawTensor::of(tensor).dense();
    dense
        .map(Dense::storage)
        .ok_or_else(|| Error::other("checkpointing does not work in inference mode"))
}
