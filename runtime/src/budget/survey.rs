//! What each budget would cost, from one step.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tch_checkpoint_policy::{Budget, Policy};

use super::ledger::Totals;
use super::model::Model;
use super::planner::frontiers;
use crate::report::size;
use crate::{Config, ConfigError};

/// Where a surveyed step's result goes. Backward may fill it on another thread.
pub(super) type Survey = Arc<Mutex<BudgetCosts>>;

thread_local!(static UNDER_WAY: RefCell<Option<Survey>> = const { RefCell::new(None) });

/// The replay time that each budget would cost. It displays as a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BudgetCosts {
    /// What the plain run saves in the regions, which is a budget of 100%.
    pub saved_bytes: usize,
    /// From the least budget that can be met upwards, each one faster than the one before.
    pub budgets: Vec<BudgetCost>,
}

/// One budget, and its price.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BudgetCost {
    /// The bytes held between forward and backward.
    pub bytes: usize,
    /// The time that replay would add to a step, estimated from the operators' times in forward.
    pub replay_time: Duration,
}

/// Runs one step, forward and backward, and works out what each budget would cost.
///
/// The step has every layer checkpointed and nothing kept, and its gradients are as good as any.
/// A process's very first step runs cold, so a later one gives better times.
///
/// ```
/// # use tch::{Device, Kind, Tensor};
/// # let x = Tensor::randn([64, 64], (Kind::Float, Device::Cpu)).set_requires_grad(true);
/// let costs = tch_checkpoint::budget_costs(|| {
///     let y = tch_checkpoint::checkpoint(|| x.matmul(&x).sin().gelu("none"));
///     y.sum(Kind::Float).backward();
/// })?;
/// println!("{costs}");
/// # assert!(costs.budgets.len() > 1);
/// # Ok::<(), tch_checkpoint::ConfigError>(())
/// ```
pub fn budget_costs(step: impl FnOnce()) -> Result<BudgetCosts, ConfigError> {
    struct Restore(Option<Survey>);
    impl Drop for Restore {
        fn drop(&mut self) {
            UNDER_WAY.set(self.0.take());
        }
    }
    let survey = Survey::default();
    let _restore = Restore(UNDER_WAY.replace(Some(survey.clone())));
    Config::new(Policy::new().budget(Budget::Percent(100.0))).scope(step)?;
    let costs = std::mem::take(&mut *survey.lock());
    if costs.budgets.is_empty() {
        let problem = "backward reached no region; run a checkpointed forward and its backward";
        return Err(ConfigError::new("budget_costs", problem));
    }
    Ok(costs)
}

pub(super) fn under_way() -> Option<Survey> {
    UNDER_WAY.with_borrow(Clone::clone)
}

impl BudgetCosts {
    pub(super) fn new(models: impl Iterator<Item = Model>, totals: Totals) -> Self {
        let unlimited: Vec<_> = models.map(|model| (model, usize::MAX)).collect();
        let (_, step) = frontiers(&unlimited);
        let budgets = step.choices.iter().map(|choice| BudgetCost {
            bytes: totals.least + choice.bytes,
            replay_time: Duration::from_nanos(choice.nanoseconds),
        });
        Self {
            saved_bytes: totals.saved,
            budgets: budgets.collect(),
        }
    }

    /// The fastest plan within a budget, if the budget can be met.
    pub fn within(&self, budget: Budget) -> Option<BudgetCost> {
        let limit = budget.limit(self.saved_bytes);
        self.budgets
            .iter()
            .rfind(|cost| cost.bytes <= limit)
            .copied()
    }
}

impl fmt::Display for BudgetCosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "budget        held  replay time")?;
        let least = self.budgets.first().map(|cost| ("least".to_owned(), *cost));
        let shares = [5, 10, 15, 20, 25, 30, 40, 50, 60, 75, 100].into_iter();
        let shares = shares.filter_map(|share| {
            Some((
                format!("{share}%"),
                self.within(Budget::Percent(share.into()))?,
            ))
        });
        for (name, cost) in least.into_iter().chain(shares) {
            let milliseconds = cost.replay_time.as_secs_f64() * 1e3;
            writeln!(
                f,
                "{name:>6}  {:>10}  {milliseconds:>8.1} ms",
                size(cost.bytes)
            )?;
        }
        Ok(())
    }
}
