//! libtorch's own process group, and the collectives of a tensor-parallel layer.

mod connection;
mod launch;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tch::{TchError, Tensor};
use tch_checkpoint_c10d::add_hook;

use self::connection::Connection;
use super::group::TensorParallelGroup;
use super::thread::replicated_write;
use crate::storage::writes::foreign_write;

/// All the processes of a launch, as one tensor-parallel group.
///
/// Every rank must make the same calls in the same order. A region holds their results, or a share
/// of them, and never replays a collective. Clones are the same group.
///
/// ```no_run
/// use std::time::Duration;
/// use tch::{TchError, Tensor};
/// use tch_checkpoint::{ProcessGroup, set_tensor_parallel_group};
///
/// /// Each rank has some of the columns of `up`, and the same rows of `down`.
/// fn mlp(group: &ProcessGroup, x: &Tensor, up: &Tensor, down: &Tensor) -> Result<Tensor, TchError> {
///     let inner = group.copy_to(x)?.matmul(up).gelu("none");
///     group.reduce_from(&inner.matmul(down))
/// }
///
/// let group = ProcessGroup::gloo(Duration::from_secs(60))?;
/// set_tensor_parallel_group(group.clone());
/// # Ok::<(), TchError>(())
/// ```
#[derive(Clone)]
pub struct ProcessGroup(Arc<Connection>);

impl ProcessGroup {
    /// Joins the other ranks over Gloo, for tensors on the CPU.
    ///
    /// It reads `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`, as `torchrun` sets them.
    /// This and each later call fail if another rank takes longer than `timeout` to make it.
    pub fn gloo(timeout: Duration) -> Result<Self, TchError> {
        let meeting = launch::meeting(timeout).map_err(TchError::Torch)?;
        let transport = launch::gloo(meeting.store).map_err(TchError::Torch)?;
        Ok(Self(Arc::new(Connection::open(&meeting, &transport)?)))
    }

    /// Like [`gloo`](Self::gloo), over NCCL, for tensors on a GPU. It has not yet been run on one.
    #[cfg(feature = "nccl")]
    pub fn nccl(timeout: Duration) -> Result<Self, TchError> {
        let meeting = launch::meeting(timeout).map_err(TchError::Torch)?;
        let transport = tch_checkpoint_c10d::Transport::Nccl;
        Ok(Self(Arc::new(Connection::open(&meeting, &transport)?)))
    }

    /// Passes a tensor that all ranks have alike into a part that each computes for itself.
    ///
    /// Forward copies it, and backward sums its gradient over the ranks.
    pub fn copy_to(&self, tensor: &Tensor) -> Result<Tensor, TchError> {
        self.with_backward(contiguous_copy(tensor)?, Self::reduce_from)
    }

    /// Sums the ranks' tensors. Backward passes the gradient on as it is.
    pub fn reduce_from(&self, tensor: &Tensor) -> Result<Tensor, TchError> {
        let sum = contiguous_copy(tensor)?;
        self.0.all_reduce(&sum)?;
        replicated_write(&[&sum])?;
        self.with_backward(sum, Self::copy_to_if_tracked)
    }

    /// Concatenates the ranks' tensors along `dim`. Backward gives each its part of the gradient.
    pub fn gather_from(&self, tensor: &Tensor, dim: i64) -> Result<Tensor, TchError> {
        let shape = [&[self.0.size as i64], &tensor.size()[..]].concat();
        let all = Tensor::f_empty(&shape[..], (tensor.f_kind()?, tensor.device()))?;
        self.all_gather(&all, tensor)?;
        let mut parts = all.f_unbind(0)?;
        parts[self.0.rank] = tensor.shallow_clone();
        let whole = Tensor::f_cat(&parts, dim)?;
        replicated_write(&[&whole])?;
        self.with_backward(whole, Self::copy_to_if_tracked)
    }

    /// Replaces a tensor, such as a gradient, with its sum over the ranks. Autograd does not see it.
    pub fn all_reduce(&self, tensor: &mut Tensor) -> Result<(), TchError> {
        // Through a copy, so that a failure changes nothing, and the write is an operator's.
        tch::no_grad(|| tensor.f_copy_(&self.reduce_from(tensor)?))
    }

    /// A gradient that has a graph of its own is a tensor that all ranks have alike.
    fn copy_to_if_tracked(&self, gradient: &Tensor) -> Result<Tensor, TchError> {
        if gradient.requires_grad() {
            self.copy_to(gradient)
        } else {
            Ok(gradient.shallow_clone())
        }
    }

    fn with_backward(
        &self,
        tensor: Tensor,
        backward: fn(&Self, &Tensor) -> Result<Tensor, TchError>,
    ) -> Result<Tensor, TchError> {
        if tensor.requires_grad() {
            let group = self.clone();
            add_hook(&tensor, move |gradient| backward(&group, gradient))
                .map_err(|error| TchError::Torch(error.0))?;
        }
        Ok(tensor)
    }
}

impl TensorParallelGroup for ProcessGroup {
    fn rank(&self) -> usize {
        self.0.rank
    }

    fn size(&self) -> usize {
        self.0.size
    }

    fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> Result<(), TchError> {
        let form = |tensor: &Tensor| tensor.f_kind().map(|kind| (kind, tensor.device()));
        let fits = form(whole)? == form(shard)? && whole.numel() == self.0.size * shard.numel();
        if !fits || !whole.is_contiguous() {
            return Err(TchError::Shape(format!(
                "`whole` must be contiguous, with the type and device of `shard` and {} times its \
                 elements",
                self.0.size
            )));
        }
        self.0.all_gather(whole, shard)?;
        foreign_write(&[whole]);
        Ok(())
    }
}

impl fmt::Debug for ProcessGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProcessGroup")
            .field("rank", &self.0.rank)
            .field("size", &self.0.size)
            .finish_non_exhaustive()
    }
}

/// A copy and never a view, because a later write in place would take a view's hook out of the graph.
fn contiguous_copy(tensor: &Tensor) -> Result<Tensor, TchError> {
    let kind = tensor.f_kind()?;
    let mut copy = Tensor::f_empty(&tensor.size()[..], (kind, tensor.device()))?;
    copy.f_copy_(tensor)?;
    Ok(copy)
}
