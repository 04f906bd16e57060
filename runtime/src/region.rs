//! One execution of a wrapped call.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tch_checkpoint_bridge as bridge;
use tch_checkpoint_policy::Policy;

use crate::operator::{Keeper, Operator};
use crate::step::Account;
use crate::tape::{Check, GroupId};
use crate::{Mode, thread};

pub(crate) struct Region {
    pub(crate) id: u64,
    pub(crate) account: Account,
    pub(crate) policy: Arc<Policy>,
    pub(crate) group: Option<GroupId>,
    pub(crate) check: Check,
    pub(crate) is_verified: bool,
    /// Why its options are not valid. Forward cannot return an error, so backward does.
    pub(crate) refusal: Option<bridge::Error>,
    keeper: Keeper,
}

impl Region {
    pub(crate) fn new(
        account: Account,
        policy: bridge::Result<Arc<Policy>>,
        group: Option<GroupId>,
    ) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let is_verified = crate::mode() == Mode::Verify;
        account.update(|site| site.regions += 1);
        Self {
            id: COUNT.fetch_add(1, Ordering::Relaxed),
            check: if is_verified {
                Check::Everything
            } else {
                account.site.next_check()
            },
            account,
            refusal: policy.as_ref().err().cloned(),
            policy: policy.unwrap_or_default(),
            group,
            is_verified,
            keeper: Keeper::default(),
        }
    }

    /// A nested region keeps and offloads as the outer one does, unless it says otherwise.
    pub(crate) fn inherit_from(&mut self, outer: &Self) {
        let mut inherited = Policy::new();
        inherited.keep.clone_from(&outer.policy.keep);
        inherited.offload = outer.policy.offload;
        inherited.budget = outer.policy.budget;
        if inherited != Policy::new() {
            self.policy = Arc::new(inherited.overridden_by(&self.policy));
        }
        self.group = self.group.or(outer.group);
    }

    pub(crate) fn keeps(&mut self, operator: &Operator) -> bool {
        self.policy
            .keep
            .as_ref()
            .is_some_and(|keep| self.keeper.keeps(keep, operator))
    }

    /// Holding a result is free where the next layer holds it too, which these policies prevent.
    pub(crate) fn may_hold_results(&self) -> bool {
        self.group.is_none() && !self.policy.offloads()
    }

    pub(crate) fn open(self) -> Guard {
        let id = self.id;
        Guard {
            region: thread::open(self).then_some(id),
            _stays_on_thread: PhantomData,
        }
    }
}

/// Ends a region when it is dropped, which covers `?`, `return` and panics.
#[derive(Debug, Default)]
#[must_use = "the region ends when the guard is dropped"]
pub struct Guard {
    region: Option<u64>,
    _stays_on_thread: PhantomData<*const ()>,
}

impl Guard {
    /// Ends the region, and passes its result on.
    pub fn end<T>(self, result: T) -> T {
        result
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(region) = self.region {
            thread::close(region);
        }
    }
}
