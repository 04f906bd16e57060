//! What a storage holds, and how a write changes that.

use std::sync::Arc;

use tch_checkpoint_bridge::{Dense, Layout};

use super::place::{List, Order, Place};
use super::row_map::RowMap;
use super::shared::Shared;

#[derive(Clone)]
pub(super) enum Content {
    /// `empty` has made it.
    Unfilled,
    /// `zeros` or its like has made it on the CPU, and Rust code may since have written to it.
    Unread(Shared),
    Rows(RowMap),
    Listed(RowMap, Arc<List>),
    /// Every view of the storage has this place.
    Whole(Place<Shared>),
}

impl Content {
    /// What a storage holds if all of it is a tensor with this layout and this place.
    pub(super) fn of(place: Place<Shared>, layout: &Layout) -> Option<Self> {
        let Place::Along(dim, order) = place else {
            return Some(Self::Whole(place));
        };
        let size = *layout.sizes().get(dim)?;
        match order {
            _ if layout.bytes() == 0 => Some(Self::Whole(Place::OneRow(None))),
            Order::Rows { inner, count } => {
                Some(Self::Rows(RowMap::of(layout, dim, inner, count)?))
            }
            Order::Listed(list) if list.owners.len() as i64 != size => None,
            Order::Listed(list) if size == 1 => Some(Self::Whole(Place::OneRow(list.owners[0]))),
            Order::Listed(list) => Some(Self::Listed(RowMap::of(layout, dim, 1, size)?, list)),
        }
    }

    /// What the storage holds once a tensor with this place has been written to a `part` of it. The
    /// operator has read that part, so the two are known to agree there.
    pub(super) fn with_part(&self, place: Place<Shared>, part: Dense<'_>) -> Option<Self> {
        let layout = part.layout();
        let (is_blank, is_zero) = match self {
            Self::Unfilled => (true, true),
            Self::Unread(shared) | Self::Whole(Place::Shared(shared)) => {
                (shared.is_uniform, shared.is_zero)
            }
            _ => (false, false),
        };
        match (self, place) {
            _ if layout.bytes() == 0 => Some(self.clone()),
            (_, Place::Shared(shared)) => {
                let shared = Shared {
                    copy_of: None,
                    is_number: false,
                    is_zero: false,
                    is_uniform: false,
                    ..shared
                };
                Some(Self::Whole(Place::Shared(shared)))
            }
            (_, place @ (Place::Mixed(_) | Place::Unfollowed)) => Some(Self::Whole(place)),
            (Self::Whole(Place::Sum), Place::Sum) | (Self::Rows(_), Place::Along(..)) => {
                Some(self.clone())
            }
            (Self::Whole(Place::OneRow(_)), place @ Place::OneRow(_)) => Some(Self::Whole(place)),
            (_, Place::Sum) if is_zero => Some(Self::Whole(Place::Sum)),
            (Self::Listed(..), Place::Along(_, Order::Rows { .. })) => Some(self.clone()),
            (Self::Listed(map, list), place) => with_entries(*map, list, &place, &layout),
            (_, place @ Place::Along(_, Order::Rows { .. })) => Self::of(place, &layout),
            (_, place) if is_blank => {
                let step = match &place {
                    Place::Along(dim, _) => layout.strides()[*dim] * layout.item_size() as i64,
                    _ => layout.bytes() as i64,
                };
                let map = RowMap::of_buffer(part.storage().bytes(), step)?;
                let blank = List {
                    owners: vec![None; map.count as usize],
                    group_starts: None,
                };
                with_entries(map, &blank, &place, &layout)
            }
            _ => None,
        }
    }
}

/// A list in which the entries that `layout` has belong to the rows of `place`.
fn with_entries(
    map: RowMap,
    old: &List,
    place: &Place<Shared>,
    layout: &Layout,
) -> Option<Content> {
    let location = map.locate(layout).filter(|location| location.inner == 1)?;
    let mut list = List {
        owners: old.owners.clone(),
        group_starts: old.group_starts.clone(),
    };
    for index in 0..location.count {
        list.owners[(location.first + index) as usize] = match place {
            Place::Along(_, order) => order.owner(index),
            Place::OneRow(owner) => *owner,
            _ => return None,
        };
    }
    Some(Content::Listed(map, Arc::new(list)))
}
