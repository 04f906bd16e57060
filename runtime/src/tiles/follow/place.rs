//! How a tensor depends on a tile's rows.

use std::sync::Arc;

use super::refusal::Cause;

/// The row that an entry belongs to. An entry that nothing has written yet has none, and fits any.
pub(super) type Owner = Option<i64>;

/// `S` is what is known of a shared tensor.
#[derive(Clone)]
pub(super) enum Place<S> {
    Shared(S),
    /// The rows lie along this dimension.
    Along(usize, Order),
    /// It is a list of one entry or of none, or was made from such a list.
    OneRow(Owner),
    Sum,
    Mixed(Cause),
    /// It depends on the rows, in a tile where they are not followed.
    Unfollowed,
}

/// Which row each index of a dimension has.
#[derive(Clone)]
pub(super) enum Order {
    /// Index `i` has row `i / inner % count`, as after flattening the rows with other dimensions.
    Rows { inner: i64, count: i64 },
    /// The rows were sorted or selected.
    Listed(Arc<List>),
}

pub(super) struct List {
    pub(super) owners: Vec<Owner>,
    /// For each entry, whether a group such as one expert's begins there. Nothing is known of the groups
    /// in a list that Rust code has put together.
    pub(super) group_starts: Option<Vec<bool>>,
}

impl List {
    /// A list that is one group, so that any part of it would leave entries out.
    pub(super) fn undivided(owners: Vec<Owner>) -> Self {
        Self {
            group_starts: Some(vec![false; owners.len()]),
            owners,
        }
    }

    /// Whether a part of the list may begin or end before this entry.
    pub(super) fn may_cut_at(&self, index: usize) -> bool {
        match &self.group_starts {
            Some(starts) if index > 0 && index < starts.len() => starts[index],
            _ => true,
        }
    }
}

/// The row that both are, if there is one.
pub(super) fn common_owner(one: Owner, other: Owner) -> Option<Owner> {
    match (one, other) {
        (Some(one), Some(other)) if one != other => None,
        _ => Some(one.or(other)),
    }
}

impl Order {
    pub(super) fn listed(list: List) -> Self {
        Self::Listed(Arc::new(list))
    }

    pub(super) fn owner(&self, index: i64) -> Owner {
        match self {
            Self::Rows { inner, count } => Some(index / inner % count),
            Self::Listed(list) => *list.owners.get(index as usize)?,
        }
    }

    pub(super) fn owners(&self, size: i64) -> Vec<Owner> {
        Vec::from_iter((0..size).map(|index| self.owner(index)))
    }

    /// Where groups begin in a dimension of this size. The tile's own rows are one group.
    pub(super) fn group_starts(&self, size: i64) -> Option<Vec<bool>> {
        match self {
            Self::Rows { .. } => Some(vec![false; size as usize]),
            Self::Listed(list) => list.group_starts.clone(),
        }
    }

    /// The order of two dimensions of this size, if they have the same row at each index.
    pub(super) fn agree(&self, other: &Self, size: i64) -> Option<Self> {
        match (self, other) {
            (Self::Rows { inner, .. }, Self::Rows { inner: other, .. }) => {
                return (inner == other).then(|| self.clone());
            }
            (Self::Listed(one), Self::Listed(other)) if Arc::ptr_eq(one, other) => {
                return Some(self.clone());
            }
            _ => {}
        }
        let owners = (0..size).map(|index| common_owner(self.owner(index), other.owner(index)));
        let owners = owners.collect::<Option<Vec<_>>>()?;
        Some(match (self, other) {
            (Self::Listed(list), Self::Listed(_)) => Self::listed(List {
                owners,
                group_starts: list.group_starts.clone(),
            }),
            (Self::Rows { .. }, _) => self.clone(),
            (_, Self::Rows { .. }) => other.clone(),
        })
    }

    /// Each `inner` with which a dimension of this size has the tile's `count` rows in their own order.
    pub(super) fn as_rows(&self, size: i64, count: i64) -> impl Iterator<Item = i64> {
        (1..=size / count).filter(move |&inner| {
            size % (inner * count) == 0 && self.agree(&Self::Rows { inner, count }, size).is_some()
        })
    }
}
