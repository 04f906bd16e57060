//! The trainer's communicator.

use std::borrow::Cow;
use std::sync::Arc;

use tch::{TchError, Tensor};

use crate::base::error::{Error, Result};

pub(super) const BAD_GATHER: Error = Error::Other(Cow::Borrowed(
    "the tensor-parallel group's `all_gather` gave other bytes than the ranks sent; it must fill \
     `whole` in the order of the ranks, on the current stream",
));

/// The ranks over which a model's layers are split, whether they are threads or processes.
///
/// [`set_tensor_parallel_group`](crate::set_tensor_parallel_group) gives one to a thread. This adapts an
/// NCCL wrapper:
///
/// ```
/// use std::ffi::c_void;
/// use std::sync::Arc;
/// use tch::{TchError, Tensor};
/// use tch_checkpoint::{TensorParallelGroup, replicated_write, set_tensor_parallel_group};
///
/// /// Your wrapper, with its calls on raw pointers.
/// struct Nccl {
///     rank: usize,
///     size: usize,
///     all_gather: fn(*mut c_void, *mut c_void, usize) -> Result<(), String>,
///     all_reduce: fn(&Tensor),
/// }
///
/// impl TensorParallelGroup for Nccl {
///     fn rank(&self) -> usize {
///         self.rank
///     }
///
///     fn size(&self) -> usize {
///         self.size
///     }
///
///     /// Both are flat `Uint8` tensors. The call must be ordered on the current stream.
///     fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> Result<(), TchError> {
///         (self.all_gather)(whole.data_ptr(), shard.data_ptr(), shard.numel()).map_err(TchError::Torch)
///     }
/// }
///
/// fn start(nccl: Arc<Nccl>) {
///     set_tensor_parallel_group(nccl);
/// }
///
/// fn row_parallel(nccl: &Nccl, hidden: &Tensor, weight: &Tensor) -> Result<Tensor, TchError> {
///     let sum = hidden.matmul(weight);
///     (nccl.all_reduce)(&sum);
///     replicated_write(&[&sum])?;
///     Ok(sum)
/// }
/// ```
pub trait TensorParallelGroup: Send + Sync {
    /// This rank's number, from 0.
    fn rank(&self) -> usize;

    /// How many ranks there are.
    fn size(&self) -> usize;

    /// Fills `whole` with every rank's `shard`, in the order of the ranks.
    ///
    /// Both are flat `Uint8` tensors on one device, and `whole` is [`size`](Self::size) times as
    /// long. The call is ordered on the current stream. It should fail if a rank does not answer
    /// in time, and backward then returns that error.
    fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> std::result::Result<(), TchError>;
}

impl<G: TensorParallelGroup + ?Sized> TensorParallelGroup for Arc<G> {
    fn rank(&self) -> usize {
        G::rank(self)
    }

    fn size(&self) -> usize {
        G::size(self)
    }

    fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> std::result::Result<(), TchError> {
        G::all_gather(self, whole, shard)
    }
}

/// A group, with this rank's place in it.
#[derive(Clone)]
pub(super) struct Ranks {
    group: Arc<dyn TensorParallelGroup>,
    pub(super) rank: usize,
    pub(super) size: usize,
}

impl Ranks {
    pub(super) fn new(group: Arc<dyn TensorParallelGroup>) -> Result<Self> {
        let (rank, size) = (group.rank(), group.size());
        if rank >= size {
            return Err(Error::other(format!(
                "the tensor-parallel group says that this is rank {rank} of {size}; number the \
                 ranks from 0"
            )));
        }
        Ok(Self { group, rank, size })
    }

    pub(super) fn is_same_group(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.group, &other.group)
    }

    pub(super) fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> Result<()> {
        self.group.all_gather(whole, shard).map_err(|error| {
            Error::other(format!(
                "rank {} could not gather the region's inputs, so another rank has died, hangs or \
                 has left its backward; see what that one reported ({error})",
                self.rank
            ))
        })
    }
}
