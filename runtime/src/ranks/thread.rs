//! What a tensor-parallel trainer tells the runtime.

use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::RawTensor;

use super::foreign::foreign_write;
use crate::engine::context;
use crate::storage::ranks::TensorParallelGroup;

/// Gives this thread the ranks over which `distribute_saved_activations` splits its regions' inputs.
///
/// From now on the thread runs its backward passes itself, so the group is called on no other.
pub fn set_tensor_parallel_group(group: impl TensorParallelGroup + 'static) {
    context::set_group(Arc::new(group));
}

/// Says that a collective has just written the same bytes to these tensors on every rank, as an
/// all-reduce does.
///
/// It is [`foreign_write`], after which `distribute_saved_activations` splits the tensors like a
/// region's inputs. Every rank must make the call. It fails only if libtorch cannot copy a share.
pub fn replicated_write(tensors: &[&Tensor]) -> Result<(), TchError> {
    foreign_write(tensors);
    let mut dense = (tensors.iter()).filter_map(|tensor| RawTensor::of(tensor).dense());
    (dense.try_for_each(context::split_replicated)).map_err(|error| TchError::Torch(error.0))
}
