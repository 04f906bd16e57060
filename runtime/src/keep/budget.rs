//! The limit of `budget`: the bytes that one thread's regions hold and keep, over all live graphs.

use std::sync::Arc;

use tch_checkpoint_policy::Budget;

use super::cache_set::CacheSet;
use super::plan::{Plans, Price};
use crate::base::lock::LeafLock;
use crate::storage::account::{ByteCounts, Column};

/// A budget that changes on every step must not leave its plans behind for ever. No model has nearly
/// this many budgets at once.
const MOST_IDLE_BUDGETS: usize = 16;

pub(crate) struct BudgetLimit {
    pub(super) option: Budget,
    /// The accounts of the budget's regions add their bytes to these.
    pub(crate) bytes: Arc<ByteCounts>,
    pub(super) caches: CacheSet,
    pub(super) plans: LeafLock<Plans>,
    /// If this is set, nothing is kept, and the step only finds out what each budget would cost.
    pub(super) survey: Option<LeafLock<Survey>>,
}

/// What each budget would cost one forward.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) saved_bytes: usize,
    /// From the fewest bytes up. The bytes include what must be held.
    pub(crate) prices: Vec<Price>,
}

impl BudgetLimit {
    fn new(option: Budget) -> Self {
        Self {
            option,
            bytes: Arc::default(),
            caches: CacheSet::default(),
            plans: LeafLock::default(),
            survey: None,
        }
    }

    pub(crate) fn for_survey(option: Budget) -> Arc<Self> {
        Arc::new(Self {
            survey: Some(LeafLock::default()),
            ..Self::new(option)
        })
    }

    pub(crate) fn take_survey(&self) -> Survey {
        match &self.survey {
            Some(survey) => std::mem::take(&mut *survey.lock()),
            None => Survey::default(),
        }
    }

    /// The limit now. A percentage grows as autograd saves more.
    pub(super) fn allowed_bytes(&self) -> usize {
        self.option.limit(self.bytes.of(Column::Saved))
    }

    pub(super) fn is_exceeded_by_more_than(&self, grace_bytes: usize) -> bool {
        self.bytes.on_device() > self.allowed_bytes().saturating_add(grace_bytes)
    }

    /// Evicts until the bytes on the device are at most `grace_bytes` over the limit.
    pub(super) fn enforce(&self, grace_bytes: usize) {
        while self.is_exceeded_by_more_than(grace_bytes) && self.caches.evict() {}
    }
}

/// One thread's budgets. Regions with equal `budget` options share one.
#[derive(Default)]
pub(crate) struct Budgets {
    /// The least recently used comes first.
    limits: Vec<Arc<BudgetLimit>>,
    /// While this is set, it stands for every budget.
    pub(crate) survey: Option<Arc<BudgetLimit>>,
}

impl Budgets {
    pub(crate) fn limit(&mut self, option: Budget) -> Arc<BudgetLimit> {
        if let Some(survey) = &self.survey {
            return survey.clone();
        }
        let limit = match self.limits.iter().position(|limit| limit.option == option) {
            Some(index) => self.limits.remove(index),
            None => Arc::new(BudgetLimit::new(option)),
        };
        let has_no_regions = |limit: &Arc<BudgetLimit>| Arc::strong_count(&limit.bytes) == 1;
        if self.limits.len() >= MOST_IDLE_BUDGETS
            && let Some(idle) = self.limits.iter().position(has_no_regions)
        {
            self.limits.remove(idle);
        }
        self.limits.push(limit.clone());
        limit
    }
}
