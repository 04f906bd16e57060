//! What is known of a tensor that does not depend on the rows.
//!
//! Such a tensor may lie along the rows only if all its entries there are *alike*. They are if they are
//! equal, as in `zeros([rows, width])`, or were drawn independently, as in dropout's mask.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;
use tch_checkpoint_bridge::Layout;

use super::place::Order;
use super::row_map::RowMap;

/// The identity of the random draws that went into a tensor, if any did.
pub(super) type Draw = Option<u64>;

#[derive(Clone, Default)]
pub(super) struct Shared {
    /// A hash of where it came from. It is the same in each tile, even if the tensor has the tile's size.
    pub(super) origin: u64,
    /// The same, with the sizes of what it was made from.
    pub(super) sized_origin: u64,
    /// If it is a copy, the origin of the view that was copied, and its own number of elements.
    pub(super) copy_of: Option<(u64, i64)>,
    pub(super) draw: Draw,
    /// It is one number, as often as its shape asks.
    pub(super) is_number: bool,
    pub(super) is_zero: bool,
    /// All of its elements are alike.
    pub(super) is_uniform: bool,
    /// Rust code may have written its elements, as `Tensor::from_slice` does.
    pub(super) is_from_rust: bool,
    pub(super) repetitions: Vec<Repetition>,
}

/// A direction in which a storage's entries are alike.
#[derive(Clone)]
pub(super) struct Repetition {
    pub(super) map: RowMap,
    /// The draws that all of those entries have in common.
    pub(super) draw: Draw,
}

pub(super) fn hash(parts: impl Hash) -> u64 {
    FxBuildHasher.hash_one(parts)
}

pub(super) fn both_draws(one: Draw, other: Draw) -> Draw {
    match (one, other) {
        (Some(one), Some(other)) if one != other => Some(hash((one, other))),
        _ => one.or(other),
    }
}

impl Shared {
    pub(super) fn from_origin(origin: u64) -> Self {
        Self {
            origin,
            sized_origin: origin,
            ..Self::default()
        }
    }

    /// If a view's entries along `dim` are alike, the draws that they have in common. A dimension into
    /// which others were flattened need be alike only from one row of `order` to the next.
    pub(super) fn alike_along(
        &self,
        layout: &Layout,
        dim: usize,
        order: Option<&Order>,
    ) -> Option<Draw> {
        let size = layout.sizes()[dim];
        if size <= 1 || layout.strides()[dim] == 0 {
            return Some(self.draw);
        }
        if self.is_uniform {
            return Some(None);
        }
        let fits = |Repetition { map, .. }: &&Repetition| {
            let has_same_rows = match (map.locate(layout), order) {
                (Some(found), Some(&Order::Rows { inner, count })) => {
                    (found.dim, found.inner, found.count) == (Some(dim), inner, count)
                }
                _ => false,
            };
            has_same_rows || map.moves_only_rows(layout, dim)
        };
        self.repetitions
            .iter()
            .find(fits)
            .map(|repetition| repetition.draw)
    }

    /// A hash of where it came from, and of which part of it a view has. Broadcasting makes no difference.
    pub(super) fn origin_of_view(&self, layout: &Layout) -> u64 {
        let dims = layout.sizes().iter().zip(layout.strides());
        let elements: i64 = dims
            .filter(|(_, stride)| **stride != 0)
            .map(|(size, _)| size)
            .product();
        match self.copy_of {
            Some((original, all)) if all == elements => original,
            _ => hash((self.sized_origin, layout.offset(), elements)),
        }
    }

    /// It has outlived its tile. It may be a weight that was built on first use, whose entries will differ.
    pub(super) fn outlive_tile(&mut self) {
        self.is_zero = false;
        self.is_uniform = false;
        self.repetitions.clear();
    }
}
