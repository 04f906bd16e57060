//! Counts what one step's tapes hold under one budget, and makes them let go when it is too much.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch_checkpoint_policy::Budget;

use super::model::{Budgeted, Model};
use super::planner::{Plan, Planner};
use super::survey::{self, BudgetCosts, Survey};
use crate::fault::{Fault, Result};
use crate::held::Held;
use crate::report::size;

pub(crate) struct Ledger {
    pub(crate) budget: Budget,
    planner: Arc<Mutex<Planner>>,
    /// Set if the step is only run to see what budgets would cost.
    survey: Option<Survey>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: Vec<(Entry, Totals)>,
    held: FxHashMap<usize, Weak<Held>>,
    plan: Option<Arc<Plan>>,
    /// The step's size class, if a plan is to be made from it.
    plan_for: Option<u32>,
    planning_time: Duration,
    verdict: Option<Result<()>>,
}

/// One sealed tape.
pub(crate) struct Entry {
    pub(crate) tape: Weak<dyn Budgeted>,
    pub(crate) saved_bytes: usize,
    pub(crate) mask_bytes: usize,
    /// What it keeps by choice.
    pub(crate) kept_bytes: usize,
}

/// Sums over the tapes up to one.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) saved: usize,
    /// What must be held whatever the plan.
    pub(super) least: usize,
}

/// What a new tape is to keep.
#[derive(Default)]
pub(crate) struct Allowance {
    values: Arc<[usize]>,
    bytes: usize,
    /// Whether to wait for an accelerator after each operator, to time it.
    pub(crate) may_synchronise: bool,
}

impl Allowance {
    pub(crate) fn keeps(&mut self, value: usize, bytes: usize) -> bool {
        let is_kept = bytes <= self.bytes && self.values.binary_search(&value).is_ok();
        self.bytes -= if is_kept { bytes } else { 0 };
        is_kept
    }
}

impl Ledger {
    pub(crate) fn new(first_site: u64, budget: Budget) -> Self {
        let survey = survey::under_way();
        let planner = if survey.is_some() {
            Arc::default()
        } else {
            Planner::shared(first_site, budget)
        };
        Self {
            budget,
            planner,
            survey,
            state: Mutex::default(),
        }
    }

    pub(crate) fn allowance(&self) -> Allowance {
        let state = &mut *self.state.lock();
        state.forget_dropped_tapes();
        let planner = self.planner.lock();
        let plan = if state.entries.is_empty() {
            &planner.latest
        } else {
            &state.plan
        };
        let values = plan.as_ref().and_then(|plan| plan.get(state.entries.len()));
        Allowance {
            values: values.cloned().unwrap_or_default(),
            bytes: self
                .budget
                .limit(usize::MAX)
                .saturating_sub(state.kept_bytes()),
            may_synchronise: !planner.has_measured,
        }
    }

    /// Adds a tape, with the values that it must hold.
    pub(crate) fn admit(&self, entry: Entry, held: Vec<Weak<Held>>) {
        let state = &mut *self.state.lock();
        state.forget_dropped_tapes();
        if state.entries.is_empty() {
            let size = Planner::size_class(entry.saved_bytes);
            let (plan, is_due) = self.planner.lock().visit(size);
            state.plan = plan;
            state.plan_for = is_due
                .then_some(size)
                .or(state.plan_for.filter(|due| *due == size));
        }
        state
            .held
            .extend(held.into_iter().map(|held| (held.as_ptr().addr(), held)));
        state.entries.push((entry, Totals::default()));
        state.verdict = None;
        self.enforce(state);
    }

    /// Closes the books when backward begins, and fails if the budget was too small.
    pub(crate) fn verdict(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        if let Some(verdict) = &state.verdict {
            return verdict.clone();
        }
        state.forget_dropped_tapes();
        let totals = self.enforce(state);
        if let Some(size) = state.plan_for {
            let start = Instant::now();
            self.plan(state, size, totals);
            state.planning_time += start.elapsed();
        }
        let is_met = self.survey.is_some() || totals.least <= self.budget.limit(totals.saved);
        let verdict = is_met.then_some(()).ok_or_else(|| self.shortfall(totals));
        state.verdict.insert(verdict).clone()
    }

    pub(crate) fn planning_time(&self) -> Duration {
        self.state.lock().planning_time
    }

    /// Evicts, newest first, until what is held fits.
    fn enforce(&self, state: &mut State) -> Totals {
        let sum = |field: fn(&Entry) -> usize| {
            state
                .entries
                .iter()
                .map(|(entry, _)| field(entry))
                .sum::<usize>()
        };
        let held: usize = state
            .held
            .values()
            .filter_map(Weak::upgrade)
            .map(|held| held.own_bytes())
            .sum();
        let totals = Totals {
            saved: sum(|entry| entry.saved_bytes),
            least: held + sum(|entry| entry.mask_bytes),
        };
        let mut excess =
            (totals.least + state.kept_bytes()).saturating_sub(self.budget.limit(totals.saved));
        for (entry, _) in state
            .entries
            .iter_mut()
            .rev()
            .filter(|(entry, _)| entry.kept_bytes > 0)
        {
            if let Some(tape) = entry.tape.upgrade().filter(|_| excess > 0) {
                let freed = tape.evict(excess);
                entry.kept_bytes = entry.kept_bytes.saturating_sub(freed);
                excess = excess.saturating_sub(freed);
            }
        }
        if let Some((_, so_far)) = state.entries.last_mut() {
            *so_far = totals;
        }
        totals
    }

    fn plan(&self, state: &State, size: u32, totals: Totals) {
        let mut planner = self.planner.lock();
        let tapes = || {
            state
                .entries
                .iter()
                .filter_map(|(entry, so_far)| Some((entry.tape.upgrade()?, so_far)))
        };
        tapes().for_each(|(tape, _)| tape.note_costs(&mut planner.costs));
        planner.has_measured = true;
        // A percentage is enforced as forward goes, so early layers may not borrow from later ones.
        let room = |so_far: &Totals| self.budget.limit(so_far.saved).saturating_sub(so_far.least);
        let mut models: Vec<(Model, _)> = tapes()
            .map(|(tape, so_far)| (tape.model(&planner.costs), room(so_far)))
            .collect();
        let mut least_room = room(&totals);
        for (_, room) in models.iter_mut().rev() {
            least_room = least_room.min(*room);
            *room = least_room;
        }
        match &self.survey {
            Some(survey) => {
                *survey.lock() =
                    BudgetCosts::new(models.into_iter().map(|(model, _)| model), totals)
            }
            None => planner.plan(size, &models),
        }
    }

    fn shortfall(&self, totals: Totals) -> Fault {
        let percent = (1000.0 * totals.least as f64 / totals.saved.max(1) as f64).ceil() / 10.0;
        Fault::Refused(format!(
            "a budget of {} cannot be met: the least is {} ({} bytes, {percent}% of what the plain \
             run saves), for the regions' inputs and what cannot be replayed; raise the budget, or \
             use `group` or `offload` instead",
            self.budget,
            size(totals.least),
            totals.least,
        ))
    }
}

impl State {
    fn kept_bytes(&self) -> usize {
        self.entries.iter().map(|(entry, _)| entry.kept_bytes).sum()
    }

    /// A forward whose graph was dropped holds nothing.
    fn forget_dropped_tapes(&mut self) {
        let count = self.entries.len();
        self.entries
            .retain(|(entry, _)| entry.tape.strong_count() > 0);
        if self.entries.len() < count {
            self.held.retain(|_, held| held.strong_count() > 0);
        }
    }
}
