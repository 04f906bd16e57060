//! All that one tape keeps. The recorder and the replayer reach the caches only through this file.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tch_checkpoint_bridge::{Device, Storage};
use tch_checkpoint_policy::{Keep, Peak, Policy};

use super::budget::BudgetLimit;
use super::budgeted::{Budgeted, BudgetedRegion};
use super::cache::SharedCache;
use super::cutter::{Cutter, LARGE_BYTES};
use super::destination::Destination;
use super::forward::Forward;
use super::gauge::StepInput;
use super::mover;
use super::plan::RegionKey;
use super::step_memory::StepMemory;
use crate::graph::placement::{Position, Run};
use crate::graph::{Graph, OpId, SavedId, SpanId, ValueId};
use crate::report::WarningKind;
use crate::storage::account::{Account, Column};

/// One node of autograd's graph asks for its saved tensors in any order. Attention's node has the
/// most, which is eight.
const MOST_SAVED_BY_A_NODE: usize = 8;

/// A site with this many regions in a step is taken for a stack of layers. A whole model runs fewer
/// times: a GAN's discriminator, which is the most, runs three times.
pub(crate) const FEWEST_LAYERS: usize = 4;

/// The first 256 regions of a site get a cut each. A longer loop is taken to be over time steps, where
/// the window places fewer cuts. The number is half of the most cuts that a cache keeps.
const MOST_LAYERS: usize = 256;

/// A tape has one keeper, with one cache, for each limit that its regions are under.
#[derive(Default)]
pub(crate) struct Keepers {
    cutters: SmallVec<[Cutter; 1]>,
    budgets: Vec<Budgeted>,
    /// The regions that are replayed one segment at a time.
    cut_regions: FxHashSet<SpanId>,
    /// How many of the open regions are layers.
    open_layers: usize,
}

/// A region that begins.
pub(crate) struct RegionStart<'a> {
    pub(crate) span: SpanId,
    pub(crate) policy: &'a Policy,
    pub(crate) position: Option<Position>,
    /// How many regions its site had before it in this step.
    pub(crate) turn: usize,
    pub(crate) is_outermost: bool,
    pub(crate) account: Arc<Account>,
    pub(crate) memory: Arc<StepMemory>,
    pub(crate) budget: Option<Arc<BudgetLimit>>,
}

/// How an open region keeps its values.
pub(crate) struct RegionKeeping {
    span: SpanId,
    account: Arc<Account>,
    memory: Arc<StepMemory>,
    /// The device of the region's last operator.
    device: Option<Device>,
    limit: Limit,
    /// The index of the cutter for that device, if the region is cut.
    cutter: Option<usize>,
    is_layer: bool,
    /// A run with no option would hold the region's result.
    ends_in_a_cut: bool,
}

enum Limit {
    /// The number is an index into `Keepers::budgets`.
    Budget(usize, BudgetedRegion),
    Peak(Peak),
    /// The region has no option, and is cut if it proves to be most of the step.
    OnlyIfLarge,
    None,
}

impl RegionStart<'_> {
    fn is_layer(&self) -> bool {
        match self.position.map(|position| position.run) {
            _ if self.turn >= MOST_LAYERS => false,
            Some(Run::Loop(_)) => true,
            Some(Run::Pieces) => false,
            _ => {
                let hints = &self.account.site().hints;
                self.turn + 1 >= FEWEST_LAYERS || hints.is_a_stack.load(Ordering::Relaxed)
            }
        }
    }
}

impl RegionKeeping {
    /// The region's operators are on `device` from now on.
    pub(crate) fn move_to(&mut self, device: Device, input: StepInput) {
        self.device = Some(device);
        self.cutter = None;
        self.memory.watch(device, input);
    }

    pub(crate) fn is_on(&self, device: Device) -> bool {
        self.device == Some(device)
    }

    /// Whether the region's values are ranked, for which its operators need a modelled time.
    pub(crate) fn ranks_values(&self) -> bool {
        self.cutter.is_some() || matches!(self.limit, Limit::Budget(..))
    }

    fn is_most_of_the_step(&self) -> bool {
        let saved = self.account.bytes.of(Column::Saved);
        let hints = &self.account.site().hints;
        saved >= LARGE_BYTES
            && 2 * saved > self.account.step_bytes().of(Column::Saved)
            && !hints.is_a_small_part.load(Ordering::Relaxed)
    }
}

/// The calls of forward.
impl Keepers {
    pub(crate) fn begin_region(
        &mut self,
        forward: Forward<'_>,
        start: RegionStart<'_>,
    ) -> RegionKeeping {
        let (graph, policy, is_layer) = (forward.graph, start.policy, start.is_layer());
        if is_layer {
            self.open_layers += 1;
            self.note_edge_of_region(forward);
        }
        if start.budget.is_some() || policy.peak.is_some() || policy.keep == Some(Keep::All) {
            start.account.row().note_holding_by_choice();
        }
        let is_one_of_many =
            |position: Position| matches!(position.run, Run::Loop(_) | Run::Pieces);
        let stands_alone =
            graph.spans[start.span].parent.is_none() && !start.position.is_some_and(is_one_of_many);
        let limit = if let Some(budget) = start.budget {
            let key = RegionKey {
                site: start.account.site().id,
                turn: start.turn,
            };
            let index = self.index_of_budget(budget, key);
            Limit::Budget(index, self.budgets[index].begin_region(key))
        } else if let Some(peak) = policy.peak {
            Limit::Peak(peak)
        } else if stands_alone && !policy.offloads() {
            Limit::OnlyIfLarge
        } else {
            Limit::None
        };
        RegionKeeping {
            span: start.span,
            account: start.account,
            memory: start.memory,
            device: None,
            limit,
            cutter: None,
            is_layer,
            ends_in_a_cut: is_layer || (start.is_outermost && start.turn < MOST_LAYERS),
        }
    }

    fn note_edge_of_region(&mut self, forward: Forward<'_>) {
        for cutter in &mut self.cutters {
            cutter.note_edge_of_region(forward);
        }
    }

    fn index_of_budget(&mut self, limit: Arc<BudgetLimit>, region: RegionKey) -> usize {
        let is_same = |known: &Budgeted| Arc::ptr_eq(&known.limit, &limit);
        if let Some(index) = self.budgets.iter().position(is_same) {
            return index;
        }
        self.budgets.push(Budgeted::new(limit, region));
        self.budgets.len() - 1
    }

    /// Ranks and evicts, now that all is known which the last operator saves.
    pub(crate) fn before_operator(&mut self, region: &RegionKeeping, forward: Forward<'_>) {
        if let Limit::Budget(index, budgeted) = &region.limit {
            self.budgets[*index].before_operator(budgeted, forward);
        }
        for cutter in &mut self.cutters {
            cutter.before_operator(forward, self.open_layers > 0);
        }
    }

    /// The region is about to run an operator on `device`. A `peak` holds there from now on.
    /// `destination` says where its values may go.
    pub(crate) fn begin_operator(
        &mut self,
        region: &mut RegionKeeping,
        device: Device,
        destination: impl FnOnce() -> Option<Arc<dyn Destination>>,
    ) {
        if region.cutter.is_some() {
            return;
        }
        region.cutter = self.find_cutter(region, device);
        let Some(cutter) = region.cutter.map(|index| &mut self.cutters[index]) else {
            return;
        };
        match destination() {
            Some(destination) => cutter.allow_moves(destination, &region.account),
            None => {
                cutter.cache.lock().staying_regions.insert(region.span);
            }
        }
    }

    fn find_cutter(&mut self, region: &RegionKeeping, device: Device) -> Option<usize> {
        let site = region.account.site();
        let limit = match region.limit {
            Limit::Peak(peak) => match region.memory.limit(device, peak, site) {
                Ok(limit) => Some(limit),
                Err(error) => {
                    let message = format!("`peak` at {} bounds nothing, as {error}", site.place);
                    region.account.warn(WarningKind::PeakUnknown, message);
                    None
                }
            },
            Limit::OnlyIfLarge if region.is_most_of_the_step() => None,
            Limit::OnlyIfLarge | Limit::Budget(..) | Limit::None => return None,
        };
        self.cut_regions.insert(region.span);
        let serves = |cutter: &Cutter| cutter.serves(device, limit.as_ref());
        if let Some(index) = self.cutters.iter().position(serves) {
            return Some(index);
        }
        self.cutters.push(Cutter::new(device, limit));
        Some(self.cutters.len() - 1)
    }

    /// Offers the outputs of an operator that has just been recorded, and that allocated `new_bytes`.
    pub(crate) fn add_operator(
        &mut self,
        region: &mut RegionKeeping,
        forward: Forward<'_>,
        op: OpId,
        new_bytes: usize,
    ) {
        if let Limit::Budget(index, budgeted) = &mut region.limit {
            self.budgets[*index].add_operator(budgeted, &region.account, forward, op);
        } else if let Some(index) = region.cutter {
            let is_in_a_layer = self.open_layers > 0;
            self.cutters[index].add_operator(
                &region.account,
                forward,
                op,
                new_bytes,
                is_in_a_layer,
            );
        }
    }

    /// Lets go of a value that has been overwritten, or that nothing needs any more.
    pub(crate) fn remove(&self, value: ValueId) {
        for cache in self.caches() {
            cache.lock().remove(value);
        }
    }

    pub(crate) fn end_region(&mut self, region: &RegionKeeping, forward: Forward<'_>) {
        if let Limit::Budget(index, budgeted) = &region.limit {
            self.budgets[*index].end_region(budgeted, region.span, &region.account, forward);
        }
        self.open_layers -= usize::from(region.is_layer);
        if region.ends_in_a_cut {
            self.note_edge_of_region(forward);
        }
    }

    /// The outermost region or group has ended, and no later one will be replayed from its values.
    pub(crate) fn finish_segments(&mut self, forward: Forward<'_>) {
        for cutter in &mut self.cutters {
            cutter.finish_window(forward.graph);
            cutter.stay_within_plain(forward);
        }
    }

    /// A write in any later region can make a budget's regions hold more, so this is called often.
    pub(crate) fn enforce_budgets(&self) {
        for budgeted in &self.budgets {
            budgeted.limit.enforce(0);
        }
    }

    pub(crate) fn warn_of_unmet_budgets(&self) {
        for budgeted in &self.budgets {
            budgeted.warn_if_unmet();
        }
    }

    pub(crate) fn plan_budgets(&mut self, forward: Forward<'_>) {
        for budgeted in &mut self.budgets {
            budgeted.plan(forward);
        }
    }

    /// Why the value is kept, for a printed tape.
    pub(crate) fn describe(&self, value: ValueId) -> Option<String> {
        let class = self
            .caches()
            .find_map(|cache| cache.lock().ranking().class(value))?;
        Some(class.to_string())
    }

    fn caches(&self) -> impl Iterator<Item = &SharedCache> {
        let of_budgets = self.budgets.iter().map(|budgeted| &budgeted.cache);
        self.cutters
            .iter()
            .map(|cutter| &cutter.cache)
            .chain(of_budgets)
    }
}

/// The calls of backward.
impl Keepers {
    pub(crate) fn is_cut(&self, region: SpanId) -> bool {
        self.cut_regions.contains(&region)
    }

    /// Backward has come to this saved tensor, and so needs no value that was made well after it.
    pub(crate) fn drop_passed(&self, graph: &Graph, saved: SavedId) {
        let Some(&after_its_node) = graph.made_after.get(saved + MOST_SAVED_BY_A_NODE) else {
            return;
        };
        // A tensor that was saved before it was filled stands for a later value.
        let after_its_value = graph.saved[saved].map_or(after_its_node, |value| value + 1);
        for cutter in &self.cutters {
            cutter
                .cache
                .lock()
                .drop_from(after_its_node.max(after_its_value));
        }
    }

    /// Starts fetching the moved values that backward needs soon after this saved tensor.
    pub(crate) fn fetch_ahead(&mut self, graph: &Graph, saved: SavedId) {
        for cutter in &mut self.cutters {
            cutter.fetch_ahead(graph.made_after[saved]);
        }
    }

    /// The value, if it has a copy off the device and that is quicker than its replay.
    pub(crate) fn moved(&self, value: ValueId) -> Option<Storage> {
        self.cutters
            .iter()
            .find_map(|cutter| mover::fetch(&cutter.cache, value))
    }

    /// Offers a value that replay has made for a region that [is cut](Self::is_cut).
    pub(crate) fn add_replayed(
        &self,
        graph: &Graph,
        value: ValueId,
        storage: &Storage,
        is_wanted_later: bool,
    ) {
        let device = storage.device();
        if let Some(cutter) = self.cutters.iter().find(|cutter| cutter.device == device) {
            cutter.add_replayed(graph, value, storage, is_wanted_later);
        }
    }

    /// The value, if replay has made it and it is still kept.
    pub(crate) fn replayed(&self, value: ValueId) -> Option<Storage> {
        let mut cutters = self.cutters.iter();
        cutters.find_map(|cutter| cutter.cache.lock().replayed(value))
    }

    pub(crate) fn replayed_bytes(&self) -> usize {
        let cutters = self.cutters.iter();
        cutters
            .map(|cutter| cutter.cache.lock().replayed_bytes())
            .sum()
    }

    pub(crate) fn count_replayed(&mut self, graph: &Graph, ops: usize) {
        for cutter in &mut self.cutters {
            cutter.count_replayed(graph, ops);
        }
    }

    pub(crate) fn end_backward(&mut self) {
        for cutter in &mut self.cutters {
            cutter.end_backward();
        }
    }
}
