//! A backend's collectives, out of sight of autograd and the tape.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use parking_lot::Mutex;
use tch::{Device, Kind, TchError, Tensor};
use tch_checkpoint_bridge::{self as bridge, RawTensor, unobserved};
use tch_checkpoint_c10d::{Backend, Meeting, Transport};

#[derive(Clone, Copy)]
enum Collective {
    Join,
    AllReduce,
    AllGather,
}

/// What an error calls each `Collective`.
const NAMES: [&str; 3] = ["the start", "an all-reduce", "an all-gather"];

pub(super) struct Connection {
    pub(super) rank: usize,
    pub(super) size: usize,
    timeout: Duration,
    /// Gloo aborts the process if the ranks' calls differ, so they compare them first. On NCCL that
    /// would make the host wait in each call.
    compares_calls: bool,
    backend: Mutex<Backend>,
}

impl Connection {
    pub(super) fn open(meeting: &Meeting, transport: &Transport) -> Result<Self, TchError> {
        let (rank, size) = (meeting.rank.into(), meeting.size.into());
        let (store, timeout) = (meeting.store, meeting.timeout);
        let backend = unobserved(|| Backend::connect(meeting, transport)).map_err(|error| {
            TchError::Torch(format!(
                "rank {rank} of {size} could not join the others at {store} within {timeout:?}; \
                 see that all of them run, with the same MASTER_ADDR and MASTER_PORT ({error})"
            ))
        })?;
        let connection = Self {
            rank,
            size,
            timeout,
            compares_calls: matches!(
                transport,
                Transport::GlooOnAddress(_) | Transport::GlooOnInterface(_)
            ),
            backend: Mutex::new(backend),
        };
        // Rank 0 takes the store with it if it leaves before the others are done with that.
        let nothing = Tensor::f_empty(0, (Kind::Uint8, Device::Cpu))?;
        connection.call(Collective::Join, &nothing, |_| Ok(()))?;
        Ok(connection)
    }

    /// Sums a contiguous tensor over the ranks, in place.
    pub(super) fn all_reduce(&self, tensor: &Tensor) -> Result<(), TchError> {
        self.call(Collective::AllReduce, tensor, |backend| {
            backend.all_reduce(&RawTensor::of(tensor).without_history()?)
        })
    }

    /// Fills `whole`, which must be contiguous, with every rank's shard.
    pub(super) fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> Result<(), TchError> {
        self.call(Collective::AllGather, shard, |backend| {
            let [whole, shard] = [whole, shard].map(|it| RawTensor::of(it).without_history());
            backend.all_gather(&whole?.f_view(-1)?, &shard?.f_contiguous()?.f_view(-1)?)
        })
    }

    fn call(
        &self,
        collective: Collective,
        input: &Tensor,
        run: impl FnOnce(&mut Backend) -> bridge::Result<()>,
    ) -> Result<(), TchError> {
        let backend = &mut *self.backend.lock();
        unobserved(|| {
            if self.compares_calls {
                self.compare(backend, collective, input)?;
            }
            match input.numel() {
                0 => Ok(()),
                _ => run(backend).map_err(|error| self.failure(collective, &error)),
            }
        })
    }

    /// Compares the call with those of the other ranks. It fails on every rank or on none.
    fn compare(
        &self,
        backend: &mut Backend,
        collective: Collective,
        input: &Tensor,
    ) -> Result<(), TchError> {
        let (kind, shape) = (input.f_kind()?, input.size());
        let bytes = input.numel() * kind.elt_size_in_bytes();
        let form = BuildHasherDefault::<DefaultHasher>::new().hash_one((kind, shape));
        let own = Tensor::f_from_slice(&[collective as i64, bytes as i64, form as i64])?;
        let all = Tensor::f_empty(3 * self.size as i64, (Kind::Int64, Device::Cpu))?;
        backend
            .all_gather(&all, &own)
            .map_err(|error| self.failure(collective, &error))?;
        let words = Vec::<i64>::try_from(all)?;
        let (calls, _) = words.as_chunks::<3>();
        let Some(rank) = calls.iter().position(|call| *call != calls[0]) else {
            return Ok(());
        };
        let [first, other] = [calls[0], calls[rank]].map(|[collective, bytes, _]| {
            let name = NAMES.get(collective as usize).unwrap_or(&"another call");
            format!("{name} of {bytes} bytes")
        });
        let cause = if calls[0][0] == calls[rank][0] {
            "the ranks' tensors have unequal sizes or types"
        } else {
            "the ranks are out of step"
        };
        Err(TchError::Torch(format!(
            "{cause}: rank 0 is in {first}, and rank {rank} in {other}; every rank must make the \
             same calls, on tensors of one shape"
        )))
    }

    fn failure(&self, collective: Collective, error: &bridge::Error) -> TchError {
        TchError::Torch(format!(
            "{} failed on rank {}, as it does if another rank has died or takes over {:?}: {error}",
            NAMES[collective as usize], self.rank, self.timeout
        ))
    }
}
