//! Makes a plan from one forward, and remembers it for the forwards that follow.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::frontier::Frontier;
use super::model::Model;
use crate::base::site::SiteId;

/// Beyond these sizes no plan is made. One value is then so small a part of the whole that eviction
/// does nearly as well, and the search would take longer than it gains.
const MOST_REGIONS: usize = 1024;
const MOST_OPS_IN_A_REGION: usize = 2048;
/// A forward whose shapes keep changing plans on its visits 1, 2, 4 and so on, and then this often.
const VISITS_BETWEEN_PLANS: u64 = 256;
/// Forwards whose sizes are within about 4% of each other share a plan.
const SIZE_CLASSES_IN_A_DOUBLING: f64 = 16.0;

/// What a region is known by from one step to the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RegionKey {
    pub(crate) site: SiteId,
    /// How many regions the site had before this one in the step.
    pub(crate) turn: usize,
}

/// For each region, the values to keep, in order, as its [`Model`] numbers them.
pub(crate) type Plan = FxHashMap<RegionKey, Arc<[usize]>>;

/// What a plan is remembered by: a forward's first region, and how much that saved.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ForwardKey {
    site: SiteId,
    size_class: u32,
}

impl ForwardKey {
    pub(crate) fn new(site: SiteId, saved_bytes: usize) -> Self {
        let doublings = (saved_bytes.max(1) as f64).log2();
        Self {
            site,
            size_class: (doublings * SIZE_CLASSES_IN_A_DOUBLING) as u32,
        }
    }
}

/// The plans of one budget.
#[derive(Default)]
pub(crate) struct Plans {
    known: FxHashMap<ForwardKey, KnownForward>,
    /// The plan of the last forward that began at each site.
    latest: FxHashMap<SiteId, Arc<Plan>>,
}

#[derive(Default)]
struct KnownForward {
    plan: Arc<Plan>,
    /// The rooms for which the plan was made.
    rooms: Vec<usize>,
    visits: u64,
}

impl Plans {
    /// The plan for a forward's first region, whose size is not known until it has ended.
    pub(crate) fn guess(&self, site: SiteId) -> Arc<Plan> {
        self.latest.get(&site).cloned().unwrap_or_default()
    }

    /// The plan for the rest of a forward, which is empty if there is none yet.
    pub(crate) fn visit(&mut self, forward: ForwardKey) -> Arc<Plan> {
        let known = self.known.entry(forward).or_default();
        known.visits += 1;
        self.latest.insert(forward.site, known.plan.clone());
        known.plan.clone()
    }

    /// Whether to plan from a forward that has ended with these rooms.
    pub(crate) fn is_due(&self, forward: ForwardKey, rooms: &[usize]) -> bool {
        let Some(known) = self.known.get(&forward) else {
            return false;
        };
        let is_time =
            known.visits.is_power_of_two() || known.visits.is_multiple_of(VISITS_BETWEEN_PLANS);
        is_time && known.rooms != rooms && rooms.len() <= MOST_REGIONS
    }

    /// Plans for these regions. Each has a room, which is the most to keep up to and including it.
    pub(crate) fn make(
        &mut self,
        forward: ForwardKey,
        regions: &[(RegionKey, Model)],
        rooms: Vec<usize>,
    ) {
        let plan = Arc::new(fastest_plan(regions, &rooms));
        self.latest.insert(forward.site, plan.clone());
        let known = self.known.entry(forward).or_default();
        known.plan = plan;
        known.rooms = rooms;
    }
}

fn fastest_plan(regions: &[(RegionKey, Model)], rooms: &[usize]) -> Plan {
    let mut plan = Plan::default();
    if regions
        .iter()
        .any(|(_, model)| model.ops.len() > MOST_OPS_IN_A_REGION)
    {
        return plan;
    }
    let frontiers = frontiers_of(regions);
    let whole = Frontier::of_forward(frontiers.iter().map(Rc::as_ref).zip(rooms.iter().copied()));
    let Some(fastest) = whole.choices.last() else {
        return plan;
    };
    // The decisions come from the last region to the first.
    for (index, choice) in (0..regions.len()).rev().zip(whole.decisions(*fastest)) {
        let ((key, _), frontier) = (&regions[index], &frontiers[index]);
        let mut values = Vec::from_iter(frontier.decisions(frontier.choices[choice]));
        values.sort_unstable();
        plan.insert(*key, values.into());
    }
    plan
}

/// The bytes that one way of choosing takes, and the time for which it replays.
#[derive(Clone, Copy)]
pub(crate) struct Price {
    pub(crate) bytes: usize,
    pub(crate) nanoseconds: u64,
}

/// The price of each way of choosing that no other beats, from the fewest bytes up.
pub(crate) fn prices(regions: &[(RegionKey, Model)]) -> Vec<Price> {
    let frontiers = frontiers_of(regions);
    let whole = Frontier::of_forward(frontiers.iter().map(|region| (region.as_ref(), usize::MAX)));
    let mut prices = Vec::new();
    for choice in whole.choices {
        prices.push(Price {
            bytes: choice.bytes,
            nanoseconds: choice.nanoseconds,
        });
    }
    prices
}

/// Each region's frontier, which is worked out only once for equal layers.
fn frontiers_of(regions: &[(RegionKey, Model)]) -> Vec<Rc<Frontier>> {
    let mut known = FxHashMap::default();
    let mut frontiers = Vec::new();
    for (_, model) in regions {
        let frontier = known
            .entry(model)
            .or_insert_with(|| Rc::new(Frontier::of_region(model)));
        frontiers.push(frontier.clone());
    }
    frontiers
}
