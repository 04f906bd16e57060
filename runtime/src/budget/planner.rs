//! Makes plans, and remembers them from step to step.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch_checkpoint_policy::Budget;

use super::costs::Costs;
use super::frontier::Frontier;
use super::model::Model;

/// For each tape of a step, the ids of the values to keep, in order.
pub(super) type Plan = Vec<Arc<[usize]>>;

#[derive(Default)]
pub(super) struct Planner {
    pub(super) costs: Costs,
    pub(super) has_measured: bool,
    /// Plans by the size of the step's first tape, with how many steps have had that size.
    plans: BTreeMap<u32, (Option<Arc<Plan>>, u64)>,
    /// The best guess for a step's first tape, before its size is known.
    pub(super) latest: Option<Arc<Plan>>,
}

impl Planner {
    /// The planner for the steps that begin at this site under this budget.
    pub(super) fn shared(site: u64, budget: Budget) -> Arc<Mutex<Self>> {
        type Key = (u64, String);
        static PLANNERS: Mutex<BTreeMap<Key, Arc<Mutex<Planner>>>> = Mutex::new(BTreeMap::new());
        PLANNERS
            .lock()
            .entry((site, budget.to_string()))
            .or_default()
            .clone()
    }

    /// Sizes within about 4% share a plan.
    pub(super) fn size_class(bytes: usize) -> u32 {
        ((bytes as f64).max(1.0).log2() * 16.0) as u32
    }

    /// The plan to follow in a step of this size, and whether to make a new one from that step.
    pub(super) fn visit(&mut self, size: u32) -> (Option<Arc<Plan>>, bool) {
        let (_, visits) = self.plans.entry(size).or_default();
        *visits += 1;
        // The first steps run cold, and a model may change, but planning must stay rare.
        let is_due = visits.is_power_of_two() || visits.is_multiple_of(256);
        // A plan for a larger step is sure to fit.
        let mut nearest = self
            .plans
            .range(size..)
            .chain(self.plans.range(..size).rev());
        self.latest = nearest.find_map(|(_, (plan, _))| plan.clone());
        (self.latest.clone(), is_due)
    }

    /// Plans for tapes, each with the most that may be kept up to and including it.
    pub(super) fn plan(&mut self, size: u32, tapes: &[(Model, usize)]) {
        let (tapes, step) = frontiers(tapes);
        let picks = step
            .choices
            .last()
            .into_iter()
            .flat_map(|fastest| step.decisions(*fastest));
        let kept = picks.zip(tapes.iter().rev()).map(|(pick, tape)| {
            let mut values: Vec<_> = tape.decisions(tape.choices[pick]).collect();
            values.sort_unstable();
            values.into()
        });
        let mut plan: Plan = kept.collect();
        plan.reverse();
        self.latest = Some(Arc::new(plan));
        self.plans.entry(size).or_default().0 = self.latest.clone();
    }
}

/// Each tape's frontier, worked out once for equal layers, and the whole step's.
pub(super) fn frontiers(tapes: &[(Model, usize)]) -> (Vec<Arc<Frontier>>, Frontier) {
    let mut known = FxHashMap::default();
    let mut frontier = |model| {
        known
            .entry(model)
            .or_insert_with(|| Arc::new(Frontier::of_tape(model)))
            .clone()
    };
    let each: Vec<_> = tapes.iter().map(|(model, _)| frontier(model)).collect();
    let step = Frontier::of_step(
        each.iter()
            .zip(tapes)
            .map(|(frontier, (_, limit))| (&**frontier, *limit)),
    );
    (each, step)
}
