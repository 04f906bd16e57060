//! The elements that a write replaced.

use tch::Tensor;
use tch_checkpoint_bridge::{Call, Dense, Layout, RawTensor, Storage};

use crate::base::error::Result;
use crate::op::{Access, Indexing};

/// Enough to take one write back. It is as small as the write, not as large as the storage.
pub(crate) struct Patch {
    /// The view through which the storage was written.
    layout: Layout,
    selection: Selection,
    old: Tensor,
}

/// Which elements of that view were written. The two with a number select along that dimension.
enum Selection {
    Whole,
    Slices(i64, Tensor),
    Elements(i64, Tensor),
    Advanced(Vec<Option<Tensor>>),
}

impl Patch {
    /// Copies what `call` is about to overwrite in `target`, if that is a known part of its storage.
    pub(crate) fn take(call: &Call<'_>, access: Access, target: Dense<'_>) -> Option<Self> {
        let (storage, layout) = (target.storage(), target.layout());
        if access == Access::Out || !layout.is_free_of_overlap() {
            return None;
        }
        let selection = match access {
            Access::UpdateIndexed(indexing) => Selection::of(call, indexing).ok()?,
            _ if layout.covers(storage.bytes()) => return None,
            _ => Selection::Whole,
        };
        // If an index is out of range, the operator is about to say so itself.
        let old = selection.read(&storage.view(&layout).ok()?).ok()?;
        Some(Self {
            layout,
            selection,
            old,
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        let indices = match &self.selection {
            Selection::Whole => Vec::new(),
            Selection::Slices(_, index) | Selection::Elements(_, index) => vec![index],
            Selection::Advanced(indices) => indices.iter().flatten().collect(),
        };
        let tensors = indices.into_iter().chain([&self.old]);
        tensors
            .filter_map(|tensor| RawTensor::of(tensor).dense())
            .map(|tensor| tensor.storage().bytes())
            .sum()
    }

    pub(crate) fn revert(&self, storage: &Storage) -> Result<()> {
        let (mut view, old) = (storage.view(&self.layout)?, &self.old);
        match &self.selection {
            Selection::Whole => view.f_copy_(old)?,
            Selection::Slices(dim, index) => drop(view.f_index_copy_(*dim, index, old)?),
            Selection::Elements(dim, index) => drop(view.f_scatter_(*dim, index, old)?),
            Selection::Advanced(indices) => drop(view.f_index_put_(indices, old, false)?),
        }
        Ok(())
    }
}

impl Selection {
    fn of(call: &Call<'_>, indexing: Indexing) -> Result<Self> {
        if indexing == Indexing::Advanced {
            return Ok(Self::Advanced(copy_indices(call, 1)?));
        }
        let dim = call.number_argument(1)? as i64;
        let index = copy_indices(call, 2)?.pop().flatten().unwrap_or_default();
        let index = index.f_to_kind(tch::Kind::Int64)?;
        Ok(match indexing {
            Indexing::Slices => Self::Slices(dim, index),
            _ => Self::Elements(dim, index),
        })
    }

    fn read(&self, view: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Whole => copy(view)?,
            Self::Slices(dim, index) => view.f_index_select(*dim, index)?,
            Self::Elements(dim, index) => view.f_gather(*dim, index, false)?,
            Self::Advanced(indices) => view.f_index(indices)?,
        })
    }
}

/// The index tensors in an argument. They are copies, since the caller may change its own afterwards.
fn copy_indices(call: &Call<'_>, argument: usize) -> Result<Vec<Option<Tensor>>> {
    let mut copies = Vec::new();
    for index in call.list_argument(argument) {
        copies.push(match index {
            Some(index) => Some(copy(&index.without_history()?)?),
            None => None,
        });
    }
    Ok(copies)
}

fn copy(tensor: &Tensor) -> Result<Tensor> {
    let mut copy = tensor.f_empty_like()?;
    copy.f_copy_(tensor)?;
    Ok(copy)
}
