//! Keeps a tape's values under one `budget`, and makes the next step's plan from the finished graph.
//!
//! A region with a plan puts only the planned values into the cache. A region without one, as in the
//! first step, puts in everything, and lets eviction choose.

use std::sync::Arc;
use std::time::Instant;

use tch_checkpoint_policy::Budget;

use super::budget::{BudgetLimit, Survey};
use super::cache::{Maker, SharedCache};
use super::forward::Forward;
use super::order::useless_values;
use super::plan::{ForwardKey, Model, Plan, Price, RegionKey, prices};
use super::ranking::Class;
use super::window::Window;
use crate::base::size::size;
use crate::graph::{OpId, SpanId};
use crate::report::WarningKind;
use crate::storage::account::{Account, Column};

/// A value is made a few operators before autograd saves it, so a budget that is a share of the
/// saved bytes lags behind. A region may therefore pass its budget by this many of its latest values.
const VALUES_OF_GRACE: usize = 4;

/// One budget's part in one tape.
pub(super) struct Budgeted {
    pub(super) limit: Arc<BudgetLimit>,
    pub(super) cache: SharedCache,
    window: Window,
    plan: Arc<Plan>,
    /// What the plan is remembered by, which is known once the first region has ended.
    forward_key: Option<ForwardKey>,
    open_regions: usize,
    /// In the order in which they ended.
    ended_regions: Vec<EndedRegion>,
}

struct EndedRegion {
    span: SpanId,
    key: RegionKey,
    account: Arc<Account>,
    /// The region was inside another with the same budget.
    is_inner: bool,
}

/// An open region under a budget.
pub(super) struct BudgetedRegion {
    key: RegionKey,
    /// The numbers of the values to keep, in order, if there is a plan.
    planned: Option<Arc<[usize]>>,
    values_made: usize,
    last_value_bytes: usize,
    /// The budget's saved bytes when the region began.
    saved_before: usize,
}

impl Budgeted {
    pub(super) fn new(limit: Arc<BudgetLimit>, first_region: RegionKey) -> Self {
        let plan = limit.plans.lock().guess(first_region.site);
        Self {
            cache: limit.caches.add_cache(),
            limit,
            window: Window::default(),
            plan,
            forward_key: None,
            open_regions: 0,
            ended_regions: Vec::new(),
        }
    }

    pub(super) fn begin_region(&mut self, key: RegionKey) -> BudgetedRegion {
        self.open_regions += 1;
        let planned = match self.limit.survey {
            Some(_) => Some(Arc::default()),
            None => self.plan.get(&key).cloned(),
        };
        BudgetedRegion {
            key,
            planned,
            values_made: 0,
            last_value_bytes: 0,
            saved_before: self.limit.bytes.of(Column::Saved),
        }
    }

    pub(super) fn add_operator(
        &mut self,
        region: &mut BudgetedRegion,
        account: &Arc<Account>,
        forward: Forward<'_>,
        op: OpId,
    ) {
        let first_output = forward.graph.first_output(op);
        region.last_value_bytes = forward.graph.values[first_output].bytes;
        for value in forward.graph.outputs_of(op) {
            let is_wanted = match &region.planned {
                Some(planned) => planned.binary_search(&region.values_made).is_ok(),
                None => true,
            };
            region.values_made += 1;
            if is_wanted && let Some(owned) = forward.own(value, account) {
                let mut cache = self.cache.lock();
                cache.insert(forward.graph, value, Class::Working, owned, Maker::Forward);
            }
        }
        // A budget makes no cuts, so its window has no use for sizes.
        self.window.push(op, 0);
    }

    /// Keeps a region that has no plan from running far over the budget before it ends.
    pub(super) fn before_operator(&mut self, region: &BudgetedRegion, forward: Forward<'_>) {
        // Some of the working values will prove useless, and should push nothing else out.
        let saved_bytes = self.limit.bytes.of(Column::Saved);
        let grace_bytes = saved_bytes
            .saturating_sub(region.saved_before)
            .min(self.limit.allowed_bytes())
            .max(VALUES_OF_GRACE * region.last_value_bytes);
        let is_over = region.planned.is_none() && self.limit.is_exceeded_by_more_than(grace_bytes);
        if is_over || self.window.is_full() {
            self.rank_window(region, forward);
        }
        if is_over {
            self.limit.enforce(grace_bytes);
        }
    }

    fn rank_window(&mut self, region: &BudgetedRegion, forward: Forward<'_>) {
        // While a region is open, an operator that is yet to come may read any value in use.
        let mut in_use = Vec::new();
        if self.open_regions > 0 {
            in_use.extend(self.window.values(forward.graph));
            in_use.retain(|value| forward.is_in_use(*value));
        }
        let mut cache = self.cache.lock();
        let is_kept = |value| cache.contains(value);
        let is_planned = |value| region.planned.is_some() && is_kept(value);
        let also_wanted = |value| is_planned(value) || in_use.contains(&value);
        let mut segment = self.window.take_all(forward.graph, is_kept, also_wanted);
        if region.planned.is_some() {
            // The plan has seen the whole forward, so even a value that seems useless here stays.
            for &value in &segment.values {
                if is_kept(value) && segment.spare.iter().all(|(ranked, _)| *ranked != value) {
                    segment.spare.push((value, 0));
                }
            }
        }
        cache.rank_segment(forward.graph, segment);
    }

    pub(super) fn end_region(
        &mut self,
        region: &BudgetedRegion,
        span: SpanId,
        account: &Arc<Account>,
        forward: Forward<'_>,
    ) {
        self.open_regions -= 1;
        self.rank_window(region, forward);
        if region.planned.is_none() {
            let mut cache = self.cache.lock();
            for value in useless_values(forward.graph, span, |value| cache.contains(value)) {
                cache.remove(value);
            }
        }
        let is_inner = self.open_regions > 0;
        self.ended_regions.push(EndedRegion {
            span,
            key: region.key,
            account: account.clone(),
            is_inner,
        });
        if is_inner {
            return;
        }
        self.limit.enforce(0);
        if self.forward_key.is_none() {
            let key = ForwardKey::new(region.key.site, self.total(Column::Saved));
            self.plan = self.limit.plans.lock().visit(key);
            self.forward_key = Some(key);
        }
    }

    fn total(&self, column: Column) -> usize {
        let regions = self.ended_regions.iter();
        regions.map(|region| region.account.bytes.of(column)).sum()
    }

    /// Warns if what must be held is over the budget by itself.
    pub(super) fn warn_if_unmet(&self) {
        let (limit, least) = (&self.limit, self.limit.bytes.of(Column::Held));
        if least <= limit.allowed_bytes() || limit.survey.is_some() {
            return;
        }
        let Some(first) = self.ended_regions.first() else {
            return;
        };
        let saved = limit.bytes.of(Column::Saved).max(1);
        let percent = (1000.0 * least as f64 / saved as f64).ceil() / 10.0;
        let mut message = format!(
            "a budget of {} cannot be met at {}, so the step holds only what it must: {} ({least} \
             bytes, {percent}% of what the plain run saves), for the regions' inputs and what cannot be \
             replayed; raise the budget, or add `group` or `offload`",
            limit.option,
            first.account.site().place,
            size(least),
        );
        if let Budget::Bytes(number @ ..=100) = limit.option {
            message += &format!("; a bare number is bytes, so did you mean \"{number}%\"?");
        }
        first.account.warn(WarningKind::BudgetUnmet, message);
    }

    /// Forward has ended. Makes the plan for the forwards that are like it, if one is due.
    pub(super) fn plan(&mut self, forward: Forward<'_>) {
        let (Some(key), Some(first)) = (self.forward_key, self.ended_regions.first()) else {
            return;
        };
        let start = Instant::now();
        if let Some(survey) = &self.limit.survey {
            let held_bytes = self.total(Column::Held);
            let with_held = |price: Price| Price {
                bytes: held_bytes + price.bytes,
                ..price
            };
            let prices = prices(&self.models(forward)).into_iter().map(with_held);
            *survey.lock() = Survey {
                saved_bytes: self.total(Column::Saved),
                prices: prices.collect(),
            };
        } else {
            let rooms = self.rooms();
            if self.limit.plans.lock().is_due(key, &rooms) {
                let models = self.models(forward);
                self.limit.plans.lock().make(key, &models, rooms);
                first.account.row().ledger().note_planning(start.elapsed());
            }
        }
        self.ended_regions = Vec::new();
    }

    /// For each region, the most that may be kept up to and including it.
    fn rooms(&self) -> Vec<usize> {
        let (mut rooms, mut saved, mut held) = (Vec::new(), 0, 0);
        for region in &self.ended_regions {
            saved += region.account.bytes.of(Column::Saved);
            held += region.account.bytes.of(Column::Held);
            // A percentage is enforced as forward goes, so early layers may not borrow from later
            // ones. For an inner region, it is enforced only when the outer one ends.
            if region.is_inner {
                rooms.push(usize::MAX);
            } else {
                rooms.push(self.limit.option.limit(saved).saturating_sub(held));
            }
        }
        // What a region keeps is still there when the later ones end.
        for index in (1..rooms.len()).rev() {
            rooms[index - 1] = rooms[index - 1].min(rooms[index]);
        }
        rooms
    }

    fn models(&self, forward: Forward<'_>) -> Vec<(RegionKey, Model)> {
        let mut models = Vec::new();
        for region in &self.ended_regions {
            let model = Model::of(forward.graph, region.span, |value| forward.is_held(value));
            models.push((region.key, model));
        }
        models
    }
}
