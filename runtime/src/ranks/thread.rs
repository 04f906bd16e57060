//! What a tensor-parallel trainer tells the runtime.

use std::cell::RefCell;
use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::RawTensor;

use super::group::{Ranks, TensorParallelGroup};
use crate::base::error::{Error, Result};
use crate::engine::regions::offer_to_add_ons;
use crate::storage::writes::foreign_write;

thread_local! {
    /// This thread's group, or what is wrong with the one that it was given.
    static RANKS: RefCell<Option<Result<Ranks>>> = const { RefCell::new(None) };
}

/// Gives this thread the ranks over which `distribute_saved_activations` splits its regions' inputs.
///
/// From now on the thread runs its backward passes itself, so the group is called on no other.
pub fn set_tensor_parallel_group(group: impl TensorParallelGroup + 'static) {
    RANKS.replace(Some(Ranks::new(Arc::new(group))));
}

pub(super) fn has_group() -> bool {
    RANKS
        .try_with(|ranks| ranks.borrow().is_some())
        .unwrap_or(false)
}

/// The ranks over which this thread's regions split their inputs.
pub(super) fn ranks() -> Result<Ranks> {
    if let Ok(Some(ranks)) = RANKS.try_with(|ranks| ranks.borrow().clone()) {
        return ranks;
    }
    Err(Error::other(
        "`distribute_saved_activations` is set, but this thread has no tensor-parallel group; call \
         `set_tensor_parallel_group` on it before forward",
    ))
}

/// Says that a collective has just written the same bytes to these tensors on every rank, as an
/// all-reduce does.
///
/// It is [`foreign_write`], after which `distribute_saved_activations` splits the tensors like a
/// region's inputs. Every rank must make the call. It fails only if libtorch cannot copy a share.
pub fn replicated_write(tensors: &[&Tensor]) -> std::result::Result<(), TchError> {
    foreign_write(tensors);
    for tensor in tensors {
        if let Some(dense) = RawTensor::of(tensor).dense() {
            offer_to_add_ons(dense)?;
        }
    }
    Ok(())
}
