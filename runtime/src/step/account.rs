//! What a region knows of its step.

use std::sync::Arc;
use std::time::Duration;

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
