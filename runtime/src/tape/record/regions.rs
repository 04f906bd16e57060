//! The beginning and end of regions, and of the tape.

use std::sync::Arc;

use tch_checkpoint_policy::{Keep, Policy};

use super::coverage::Path;
use super::split::Splits;
use super::tape::{Recorded, Region, Source, Tape};
use crate::op::Keeper;
use crate::base::site::Check;
use crate::base::work;
use crate::graph::{Fate, Kind};
use crate::graph::placement::{GroupId, Position, Run};
use crate::storage::account::Account;
use crate::storage::pool::Pool;
use crate::storage::usage::Stage;

/// A tape with more saved tensors than this is left, once autograd has dropped most of them.
const FEW_SAVED: usize = 256;

impl Tape {
    /// The policy of the innermost open region.
    pub(crate) fn policy(&self) -> Option<&Policy> {
        self.open.last().map(|region| &*region.policy)
    }

    /// Where the innermost open region is in the source.
    pub(crate) fn place(&mut self) -> &'static str {
        &self.region().account.site().place
    }

    pub(crate) fn is_recording(&self) -> bool {
        !self.open.is_empty()
    }

    /// Whether the next region belongs here. Forwards without backward must not grow it for ever.
    pub(crate) fn goes_on(&self) -> bool {
        !self.is_closed && 2 * self.dropped_saved <= self.graph.saved.len() + FEW_SAVED
    }

    pub(crate) fn begin_region(
        &mut self,
        (account, pool): (Arc<Account>, Option<Arc<Pool>>),
        policy: Arc<Policy>,
        check: Check,
        position: Option<Position>,
    ) {
        self.end_paused();
        self.poll_watched();
        let parent = self.open.last().map(|region| region.span);
        let is_bounded_already = self.policy().is_some_and(|outer| outer.peak.is_some());
        let group = position.and_then(|position| position.group(&policy));
        let group = group.or(GroupId::of_peak(&policy).filter(|_| !is_bounded_already));
        if pool.is_some() || policy.peak.is_some() || policy.keep == Some(Keep::All) {
            account.row.figures.lock().is_chosen = true;
        }
        if parent.is_none() {
            account.ledger.read_usage(0, Stage::Forward(account.site()));
        }
        let last = self.open.last().map_or(self.group, |region| region.group);
        let joined = last.filter(|(last, _)| Some(*last) == group);
        if parent.is_none() && joined.is_none() {
            self.forget_slots();
        }
        let group = joined.or_else(|| Some((group?, self.graph.begin_span(parent, Kind::Group))));
        *(self.open.last_mut()).map_or(&mut self.group, |region| &mut region.group) = group;
        // The last region's input has usually been dropped by now.
        self.traffic.begin_region();

        let parent = group.map(|(_, span)| span).or(parent);
        let span = self.graph.begin_span(parent, Kind::Region);
        let recorded = Recorded {
            account: account.clone(),
            is_checked: check.is_full(),
            is_cut: false,
        };
        self.regions.insert(span, recorded);
        let is_a_layer =
            position.is_some_and(|position| matches!(position.run, Run::Loop(_) | Run::Tiles));
        let may_be_cut = parent.is_none() && !is_a_layer && pool.is_none() && !policy.offloads();
        let keeping = pool.map(|pool| self.begin_budgeted(pool, &account));
        self.open.push(Region {
            span,
            held_operators: account.site().held_operators(),
            path: Path::of_turn(account.turn),
            account,
            policy,
            check,
            may_be_cut,
            device: None,
            keeper: Keeper::default(),
            keeping,
            group: None,
        });
    }

    /// Stops recording the innermost region, which ends with whatever else comes before `resume`.
    pub(crate) fn pause_region(&mut self) {
        self.end_paused();
        self.poll_watched();
        self.paused = self.open.pop();
        let is_verified = |region: &Region| region.check == Check::Verify;
        if self.open.is_empty() {
            self.release_watched(self.paused.as_ref().is_some_and(is_verified));
        }
        self.sweep_slots();
    }

    /// Goes on with the paused region, and says whether there was one.
    pub(crate) fn resume_region(&mut self) -> bool {
        let was_paused = self.paused.is_some();
        self.open.extend(self.paused.take());
        was_paused
    }

    fn end_paused(&mut self) {
        if self.resume_region() {
            self.end_region();
        }
    }

    pub(crate) fn end_region(&mut self) {
        self.end_paused();
        self.poll_watched();
        let Some(region) = self.open.pop() else {
            return;
        };
        self.splits.end(region.span);
        if self.open.is_empty() {
            self.release_watched(region.check == Check::Verify);
        }
        match (self.open.is_empty(), self.group) {
            (true, None) => self.forget_slots(),
            _ => self.sweep_slots(),
        }
        (self.traffic).end_region(&region.account, self.open.is_empty());
        self.end_budgeted(&region);
        let kept = &region.keeper.matched;
        if !kept.is_empty() {
            region.account.row.figures.lock().kept.extend(kept);
        }
        match self.open.last_mut() {
            Some(outer) => outer.keeper.matched.extend(kept),
            None => {
                self.evict_over_budgets();
                region.account.ledger.read_usage(0, Stage::Outside);
            }
        }
    }

    /// Ends recording. `take_figures` runs when all is counted, and before anything is freed.
    pub(crate) fn close(&mut self, take_figures: impl FnOnce()) {
        self.end_paused();
        if std::mem::replace(&mut self.is_closed, true) {
            return take_figures();
        }
        self.splits = Splits::default();
        self.traffic.end_forward();
        self.enforce_budgets();
        take_figures();
        self.finish_checks();
        self.group = None;
        self.forget_slots();
        self.count_retained();
        self.plan_budgets();
    }

    /// Counts the saved values that a region went on from, and that the model still has.
    fn count_retained(&self) {
        work::count(self.sources.len());
        for (source, value) in self.sources.iter().zip(&self.graph.values) {
            if let Source::Replay(replayable) = source
                && value.saved > 0
                && value.fate > Fate::Unread
                && let Some(moment) = &replayable.moment
                && moment.buffer.stored().is_none()
                && moment.storage().is_some()
            {
                let account = &self.regions[&value.span].account;
                account.row.figures.lock().retained_bytes += value.bytes;
            }
        }
    }
}
