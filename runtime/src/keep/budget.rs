//! One budget's bytes on one thread, over all the graphs that are alive.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tch_checkpoint_policy::Budget;

use super::ledger::{Bytes, Column};
use super::stored::OwnedStorage;
use crate::plan::budget::Plans;

pub(crate) struct Pool {
    pub(crate) budget: Budget,
    pub(crate) bytes: Arc<Bytes>,
    pub(crate) plans: Mutex<Plans>,
    /// Set if it keeps nothing, and only finds out what budgets would cost.
    pub(crate) survey: Option<Mutex<Survey>>,
    kept: Mutex<Queue>,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) saved_bytes: usize,
    /// Bytes on the device, and nanoseconds of replay.
    pub(crate) prices: Vec<(usize, u64)>,
}

/// A worth, and then an age. Of equals the oldest goes first, as backward frees the newest sooner.
type Rank = (u64, u64);

#[derive(Default)]
struct Queue {
    by_rank: BTreeMap<Rank, Arc<OwnedStorage>>,
    added: u64,
}

impl Pool {
    pub(crate) fn new(budget: Budget, survey: Option<Survey>) -> Arc<Self> {
        Arc::new(Self {
            budget,
            bytes: Arc::default(),
            plans: Mutex::default(),
            survey: survey.map(Mutex::new),
            kept: Mutex::default(),
        })
    }

    pub(crate) fn limit(&self) -> usize {
        self.budget.limit(self.bytes.of(Column::Saved))
    }

    pub(crate) fn keep(self: &Arc<Self>, stored: Arc<OwnedStorage>, worth: u64) -> Kept {
        let queue = &mut *self.kept.lock();
        queue.added += 1;
        let rank = (worth, queue.added);
        queue.by_rank.insert(rank, stored);
        let pool = self.clone();
        Kept { pool, rank }
    }

    /// Lets go of kept values until the bytes on the device are at most `grace` over the limit.
    pub(crate) fn evict(&self, grace: usize) {
        let limit = self.limit().saturating_add(grace);
        let queue = &mut *self.kept.lock();
        while self.bytes.on_device() > limit && queue.by_rank.pop_first().is_some() {}
    }
}

/// Keeps a storage alive until it is dropped or evicted.
pub(crate) struct Kept {
    pool: Arc<Pool>,
    rank: Rank,
}

impl Kept {
    pub(crate) fn is_evicted(&self) -> bool {
        !self.pool.kept.lock().by_rank.contains_key(&self.rank)
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.pool.kept.lock().by_rank.remove(&self.rank);
    }
}
