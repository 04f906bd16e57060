//! Makes a plan from one forward, and remembers it for those that follow.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::frontier::Frontier;
use super::model::Model;
use crate::base::site::SiteId;

/// Beyond these, the search would cost more than it gains over eviction.
const MOST_REGIONS: usize = 1024;
const MOST_OPS_IN_A_REGION: usize = 2048;

/// A site, and how many regions it had before this one since the last backward.
pub(crate) type Turn = (SiteId, usize);

/// For each region, the values to keep, in order, as its [`Model`] numbers them.
pub(crate) type Plan = FxHashMap<Turn, Arc<[usize]>>;

/// What a plan is remembered by: a forward's first site, and how much that saved.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Forward(SiteId, u32);

impl Forward {
    /// Sizes within about 4% share a plan.
    pub(crate) fn new(site: SiteId, saved_bytes: usize) -> Self {
        Self(site, ((saved_bytes as f64).max(1.0).log2() * 16.0) as u32)
    }
}

/// The plans of one budget.
#[derive(Default)]
pub(crate) struct Plans {
    known: FxHashMap<Forward, Known>,
    /// The best guess for a forward's first region, before its size is known.
    latest: FxHashMap<SiteId, Arc<Plan>>,
}

#[derive(Default)]
struct Known {
    plan: Arc<Plan>,
    /// The room that it was made for.
    rooms: Vec<usize>,
    visits: u64,
}

impl Plans {
    pub(crate) fn guess(&self, site: SiteId) -> Arc<Plan> {
        self.latest.get(&site).cloned().unwrap_or_default()
    }

    /// The plan for the rest of a forward, which is empty if there is none yet.
    pub(crate) fn visit(&mut self, forward: Forward) -> Arc<Plan> {
        let known = self.known.entry(forward).or_default();
        known.visits += 1;
        self.latest.insert(forward.0, known.plan.clone());
        known.plan.clone()
    }

    /// Whether to plan from a forward that has ended. One whose shapes keep changing plans rarely.
    pub(crate) fn is_due(&self, forward: Forward, rooms: &[usize]) -> bool {
        let is_due = |known: &Known| {
            known.rooms != rooms
                && (known.visits.is_power_of_two() || known.visits.is_multiple_of(256))
        };
        rooms.len() <= MOST_REGIONS && self.known.get(&forward).is_some_and(is_due)
    }

    /// Plans for regions. Each has a room: the most that may be kept up to and including it.
    pub(crate) fn make(&mut self, forward: Forward, regions: &[(Turn, Model)], rooms: Vec<usize>) {
        let mut plan = Plan::default();
        if (regions.iter()).all(|(_, model)| model.ops.len() <= MOST_OPS_IN_A_REGION) {
            let (each, whole) = frontiers(regions, rooms.iter().copied());
            let picks = whole.choices.last().into_iter();
            let picks = picks.flat_map(|fastest| whole.decisions(*fastest));
            for (pick, (region, (turn, _))) in picks.zip(each.iter().zip(regions).rev()) {
                let mut values: Vec<_> = region.decisions(region.choices[pick]).collect();
                values.sort_unstable();
                plan.insert(*turn, values.into());
            }
        }
        let known = self.known.entry(forward).or_default();
        (known.plan, known.rooms) = (Arc::new(plan), rooms);
        self.latest.insert(forward.0, known.plan.clone());
    }
}

/// The bytes kept and the nanoseconds replayed by each choice that no other beats.
pub(crate) fn prices(regions: &[(Turn, Model)]) -> Vec<(usize, u64)> {
    let (_, whole) = frontiers(regions, std::iter::repeat(usize::MAX));
    let choices = whole.choices.iter();
    (choices.map(|choice| (choice.bytes, choice.nanoseconds))).collect()
}

/// Each region's frontier, worked out once for equal layers, and the whole forward's.
fn frontiers(
    regions: &[(Turn, Model)],
    rooms: impl Iterator<Item = usize>,
) -> (Vec<Rc<Frontier>>, Frontier) {
    let mut known = FxHashMap::default();
    let mut frontier = |model| {
        let frontier = known.entry(model);
        Rc::clone(frontier.or_insert_with(|| Rc::new(Frontier::of_region(model))))
    };
    let each: Vec<_> = regions.iter().map(|(_, model)| frontier(model)).collect();
    let whole = Frontier::of_forward(each.iter().map(|frontier| &**frontier).zip(rooms));
    (each, whole)
}
