//! Ranks as threads, with a communicator that libtorch cannot see, as a trainer's own NCCL wrapper is.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tch::{TchError, Tensor};
use tch_checkpoint::{Policy, TensorParallelGroup, replicated_write, set_tensor_parallel_group};

use super::model::{Collectives, Model};
use crate::support::alone;

/// No test waits this long unless it has failed.
const DEADLINE: Duration = Duration::from_secs(60);

pub(super) struct Rank {
    pub(super) rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Mutex<Vec<Receiver<Vec<u8>>>>,
    pub(super) timeout: Mutex<Duration>,
    /// The size of each shard that the runtime has sent.
    gathers: Mutex<Vec<usize>>,
}

/// Runs `program` on each of `size` threads, and checks that all made the same gathers.
pub(super) fn on_threads<T: Send>(size: usize, program: impl Fn(&Rank) -> T + Sync) -> Vec<T> {
    let results = on_threads_with_no_group(size, |rank| {
        set_tensor_parallel_group(rank.clone());
        (program(rank), rank.take_gathers())
    });
    let (results, gathers): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    assert!(gathers.iter().all(|it| *it == gathers[0]), "{gathers:?}");
    results
}

pub(super) fn on_threads_with_no_group<T: Send>(
    size: usize,
    program: impl Fn(&Arc<Rank>) -> T + Sync,
) -> Vec<T> {
    let _alone = alone();
    let mut ends = Vec::from_iter((0..size).map(|_| (Vec::new(), Vec::new())));
    for (from, to) in (0..size * size).map(|pair| (pair / size, pair % size)) {
        let (sender, receiver) = channel();
        ends[from].0.push(sender);
        ends[to].1.push(receiver);
    }
    thread::scope(|scope| {
        let start = |(rank, (to, from))| {
            let rank = Arc::new(Rank {
                rank,
                to,
                from: Mutex::new(from),
                timeout: Mutex::new(DEADLINE),
                gathers: Mutex::default(),
            });
            let program = &program;
            scope.spawn(move || {
                tch::set_num_threads(1);
                program(&rank)
            })
        };
        let threads = Vec::from_iter(ends.into_iter().enumerate().map(start));
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

impl Rank {
    pub(super) fn model(&self, shape: [i64; 2], halves: usize, policy: Policy) -> Model<'_> {
        Model::new((self, self.rank), shape, halves, policy)
    }

    pub(super) fn take_gathers(&self) -> Vec<usize> {
        std::mem::take(&mut self.gathers.lock().unwrap())
    }

    pub(super) fn gathers(&self) -> usize {
        self.gathers.lock().unwrap().len()
    }

    pub(super) fn barrier(&self) {
        self.exchange(&[]).unwrap();
    }

    fn exchange(&self, own: &[u8]) -> Result<Vec<u8>, TchError> {
        (self.to.iter()).for_each(|rank| drop(rank.send(own.to_vec())));
        let mut all = Vec::new();
        for rank in self.from.lock().unwrap().iter() {
            let bytes = rank.recv_timeout(*self.timeout.lock().unwrap());
            let bytes = bytes.map_err(|error| TchError::Torch(error.to_string()))?;
            assert_eq!(bytes.len(), own.len(), "Gloo would abort the process");
            all.extend(bytes);
        }
        Ok(all)
    }
}

impl TensorParallelGroup for Rank {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.to.len()
    }

    fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> Result<(), TchError> {
        assert!(
            [whole, shard]
                .iter()
                .all(|it| it.kind() == tch::Kind::Uint8 && it.dim() == 1)
        );
        self.gathers.lock().unwrap().push(shard.numel());
        write(whole, &self.exchange(&read(shard))?);
        Ok(())
    }
}

impl Collectives for Rank {
    fn enter(&self, tensor: &Tensor) -> Tensor {
        tensor.shallow_clone()
    }

    fn sum(&self, tensor: Tensor) -> Tensor {
        let all = self.exchange(&read(&tensor)).unwrap();
        let sum = tch_checkpoint_bridge::unobserved(|| {
            let all = Tensor::from_slice(&all).view_dtype(tensor.kind());
            read(
                &all.view([self.size() as i64, -1])
                    .sum_dim_intlist(0, false, None),
            )
        });
        write(&tensor, &sum);
        replicated_write(&[&tensor]).unwrap();
        tensor
    }
}

fn length(tensor: &Tensor) -> usize {
    assert!(tensor.is_contiguous());
    tensor.numel() * tensor.kind().elt_size_in_bytes()
}

fn read(tensor: &Tensor) -> Vec<u8> {
    // SAFETY: a contiguous tensor has this many bytes, and only this thread uses them.
    unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), length(tensor)) }.to_vec()
}

pub(super) fn write(tensor: &Tensor, bytes: &[u8]) {
    assert_eq!(length(tensor), bytes.len());
    // SAFETY: as in `read`.
    unsafe {
        tensor
            .data_ptr()
            .cast::<u8>()
            .copy_from(bytes.as_ptr(), bytes.len())
    };
}
