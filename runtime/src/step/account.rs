//! What a region knows of its step.

use std::sync::Arc;
use std::time::Duration;

use tch_checkpoint_bridge::WeakStorage;
use tch_checkpoint_policy::Budget;

use super::Step;
use crate::budget::Ledger;
use crate::report::SiteReport;
use crate::site::SiteInfo;

/// One site's figures in one step.
#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) step: Arc<Step>,
    pub(crate) site: &'static SiteInfo,
    /// Where the site's figures are among the step's.
    pub(crate) row: usize,
}

impl Account {
    pub(crate) fn update(&self, change: impl FnOnce(&mut SiteReport)) {
        self.step.update_row(self.row, change);
    }

    /// Adds what a tape saved, by storage and size, and returns the bytes that are new to the step.
    pub(crate) fn count_saved<'a>(
        &self,
        saved: impl Iterator<Item = (&'a WeakStorage, usize)>,
    ) -> usize {
        let figures = &mut *self.step.figures.lock();
        let new = saved.filter(|(storage, _)| figures.savings.is_new(storage));
        let bytes = new.map(|(_, bytes)| bytes).sum();
        figures.sites[self.row].1.saved_bytes += bytes;
        bytes
    }

    pub(crate) fn ledger(&self, budget: Budget) -> Arc<Ledger> {
        let ledgers = &mut self.step.figures.lock().ledgers;
        if let Some(ledger) = ledgers.iter().find(|ledger| ledger.budget == budget) {
            return ledger.clone();
        }
        let ledger = Arc::new(Ledger::new(self.site.number, budget));
        ledgers.push(ledger.clone());
        ledger
    }

    pub(crate) fn note_replay(
        &self,
        operators: impl Iterator<Item = &'static str>,
        time: Duration,
    ) {
        self.update(|site| {
            site.replay_time += time;
            for name in operators {
                site.replayed_operators += 1;
                *site.replayed_by_name.entry(name).or_default() += 1;
            }
        });
    }
}
