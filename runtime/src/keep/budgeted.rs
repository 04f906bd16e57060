//! Keeps values as a budget's plan says, and makes the next plan from the finished graph.

use std::sync::Arc;
use std::time::Instant;

use tch_checkpoint_bridge::Storage;
use tch_checkpoint_policy::Budget;

use super::tape::{Region, Source, Tape};
use crate::base::error::size;
use crate::base::site::Warning;
use crate::graph::{SpanId, ValueId};
use crate::plan::budget::{Forward, Model, Plan, Turn, prices, useless, worth};
use crate::storage::account::{Account, Column};
use crate::storage::pool::{Pool, Survey};

/// A value is made before autograd saves it, so a share of what is saved lags by a few.
const VALUES_OF_GRACE: usize = 4;

/// One budget's part in a tape.
pub(super) struct Budgeted {
    pool: Arc<Pool>,
    plan: Arc<Plan>,
    /// Known once its first region has ended.
    forward: Option<Forward>,
    /// In the order that they ended.
    regions: Vec<SpanId>,
}

/// What an open region with a budget keeps.
pub(super) struct Keeping {
    /// Its index among the tape's budgets.
    budget: usize,
    /// Without a plan it keeps all, and eviction chooses.
    planned: Option<Arc<[usize]>>,
    values_made: usize,
    saved_before: usize,
}

fn turn(account: &Account) -> Turn {
    (account.site().id, account.turn)
}

impl Tape {
    pub(super) fn begin_budgeted(&mut self, pool: Arc<Pool>, account: &Account) -> Keeping {
        let known = (self.budgets.iter()).position(|known| Arc::ptr_eq(&known.pool, &pool));
        let budget = known.unwrap_or_else(|| {
            self.budgets.push(Budgeted {
                pool: pool.clone(),
                plan: pool.plans.lock().guess(account.site().id),
                forward: None,
                regions: Vec::new(),
            });
            self.budgets.len() - 1
        });
        let planned = self.budgets[budget].plan.get(&turn(account)).cloned();
        Keeping {
            budget,
            planned: planned.or_else(|| pool.survey.as_ref().map(|_| Arc::default())),
            values_made: 0,
            saved_before: pool.bytes.of(Column::Saved),
        }
    }

    /// An operator has made a value, which could be kept if it has a `storage` of its own.
    pub(super) fn offer_to_budget(&mut self, value: ValueId, storage: Option<&Storage>) {
        let Some(Region {
            keeping: Some(keeping),
            account,
            ..
        }) = self.open.last_mut()
        else {
            return;
        };
        let number = keeping.values_made;
        keeping.values_made += 1;
        let is_wanted =
            (keeping.planned.as_ref()).is_none_or(|it| it.binary_search(&number).is_ok());
        if let Some(storage) = storage.filter(|_| is_wanted)
            && let Source::Replay(replayable) = &mut self.sources[value]
            && let Some(moment) = &replayable.moment
        {
            let pool = &self.budgets[keeping.budget].pool;
            let stored = moment.buffer.own(storage, account, Column::Kept);
            replayable.kept = Some(pool.keep(stored, worth(&self.graph, value)));
            if keeping.planned.is_none() {
                // Some of what the region keeps will prove useless, and should push nothing out.
                let saved = (pool.bytes.of(Column::Saved)).saturating_sub(keeping.saved_before);
                pool.evict((saved.min(pool.limit())).max(VALUES_OF_GRACE * storage.bytes()));
            }
        }
    }

    pub(super) fn end_budgeted(&mut self, region: &Region) {
        let Some(keeping) = &region.keeping else {
            return;
        };
        if keeping.planned.is_none() {
            let is_kept = |value| match &self.sources[value] {
                Source::Replay(value) => value.kept.as_ref().is_some_and(|it| !it.is_evicted()),
                _ => false,
            };
            for value in useless(&self.graph, region.span, is_kept) {
                self.replayable(value)
                    .into_iter()
                    .for_each(|value| value.kept = None);
            }
        }
        let budgeted = &mut self.budgets[keeping.budget];
        budgeted.regions.push(region.span);
        let has_budget = |outer: &&Region| {
            (outer.keeping.as_ref()).is_some_and(|it| it.budget == keeping.budget)
        };
        if self.open.iter().any(|outer| has_budget(&outer)) {
            return;
        }
        budgeted.pool.evict(0);
        if budgeted.forward.is_none() {
            let saved = budgeted
                .regions
                .iter()
                .map(|span| &self.regions[span].account.bytes);
            let saved = saved.map(|bytes| bytes.of(Column::Saved)).sum();
            let forward = Forward::new(region.account.site().id, saved);
            budgeted.plan = budgeted.pool.plans.lock().visit(forward);
            budgeted.forward = Some(forward);
        }
    }

    /// A write in any later region may have made a budget's regions hold more.
    pub(super) fn evict_over_budgets(&self) {
        (self.budgets.iter()).for_each(|budgeted| budgeted.pool.evict(0));
    }

    /// Evicts for the last time, and warns of each budget that cannot be met.
    pub(super) fn enforce_budgets(&self) {
        self.evict_over_budgets();
        for Budgeted { pool, regions, .. } in &self.budgets {
            let least = pool.bytes.of(Column::Held);
            let first = regions
                .first()
                .filter(|_| least > pool.limit() && pool.survey.is_none());
            let Some(account) = first.map(|span| &self.regions[span].account) else {
                continue;
            };
            let saved = pool.bytes.of(Column::Saved).max(1);
            let mut warning = format!(
                "a budget of {} cannot be met at {}, so the step runs with the least: {} ({least} \
                 bytes, {}% of what the plain run saves), for the regions' inputs and what cannot \
                 be replayed; raise the budget, or add `group` or `offload`",
                pool.budget,
                account.site().place,
                size(least),
                (1000.0 * least as f64 / saved as f64).ceil() / 10.0,
            );
            if let Budget::Bytes(number @ ..=100) = pool.budget {
                warning += &format!("; a bare number is bytes, so did you mean \"{number}%\"?");
            }
            (account.ledger).warn(account.site(), Warning::BudgetUnmet, warning);
        }
    }

    pub(super) fn plan_budgets(&mut self) {
        for budgeted in std::mem::take(&mut self.budgets) {
            let (Some(forward), Some(first)) = (budgeted.forward, budgeted.regions.first()) else {
                continue;
            };
            let (start, pool) = (Instant::now(), &budgeted.pool);
            let (rooms, saved_bytes, least) = self.rooms(&budgeted);
            let models = || Vec::from_iter(budgeted.regions.iter().map(|span| self.model(*span)));
            if let Some(survey) = &pool.survey {
                let prices = prices(&models()).into_iter();
                let prices = prices.map(|(kept, time)| (least + kept, time)).collect();
                *survey.lock() = Survey {
                    saved_bytes,
                    prices,
                };
            } else if pool.plans.lock().is_due(forward, &rooms) {
                let models = models();
                pool.plans.lock().make(forward, &models, rooms);
                (self.regions[first].account.ledger).note_planning(start.elapsed());
            }
        }
    }

    /// The most that may be kept up to each region, and in all the bytes saved and the bytes held.
    fn rooms(&self, budgeted: &Budgeted) -> (Vec<usize>, usize, usize) {
        let (mut rooms, mut saved, mut held) = (Vec::new(), 0, 0);
        for span in &budgeted.regions {
            let bytes = &self.regions[span].account.bytes;
            (saved, held) = (
                saved + bytes.of(Column::Saved),
                held + bytes.of(Column::Held),
            );
            // A percentage is enforced as forward goes, so early layers may not borrow from later
            // ones. An inner region's is enforced only with its outer one's.
            let is_inner = (self.graph.spans.ancestry(*span).skip(1))
                .any(|outer| self.regions.contains_key(&outer));
            let room = budgeted.pool.budget.limit(saved).saturating_sub(held);
            rooms.push(if is_inner && Some(span) != budgeted.regions.last() {
                usize::MAX
            } else {
                room
            });
        }
        for index in (1..rooms.len()).rev() {
            rooms[index - 1] = rooms[index - 1].min(rooms[index]);
        }
        (rooms, saved, held)
    }

    fn model(&self, span: SpanId) -> (Turn, Model) {
        let is_held = |value| match &self.sources[value] {
            Source::Replay(value) => (value.moment.as_ref())
                .is_some_and(|it| it.storage().and(it.buffer.held_for_savers()).is_some()),
            _ => false,
        };
        let model = Model::of(&self.graph, span, is_held);
        (turn(&self.regions[&span].account), model)
    }
}
