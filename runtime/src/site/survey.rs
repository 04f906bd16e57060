//! What each budget would cost, from one step.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tch_checkpoint_policy::{Budget, Policy};

use super::config::Config;
use super::step::last_step;
use crate::base::error::{ConfigError, size};
use crate::engine::context;
use crate::storage::pool::{Pool, Survey};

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
    /// The step's peak, estimated as if all that the budget keeps were still held at that time.
    pub peak_bytes: usize,
    /// The time that replay would add to a step, modelled from the operators' shapes.
    pub replay_time: Duration,
}

/// Runs one step, forward and backward, and works out what each budget would cost.
///
/// The step has every layer checkpointed and nothing kept, and its gradients are as good as any.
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
    struct Restore(Option<Arc<Pool>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            context::survey(self.0.take());
        }
    }
    let pool = Pool::new(Budget::Percent(100.0), Some(Survey::default()));
    let _restore = Restore(context::survey(Some(pool.clone())));
    Config::new(Policy::new().budget(pool.budget)).scope(step)?;
    let survey = pool
        .survey
        .as_ref()
        .map(|survey| std::mem::take(&mut *survey.lock()));
    let Survey {
        saved_bytes,
        prices,
    } = survey.unwrap_or_default();
    if prices.is_empty() {
        let problem = "backward reached no region; run a checkpointed forward and its backward";
        return Err(ConfigError::new("budget_costs", problem));
    }
    let (least, peak) = (prices[0].0, last_step().peak.unwrap_or_default().bytes);
    let budgets = prices.into_iter().map(|(bytes, nanoseconds)| BudgetCost {
        bytes,
        peak_bytes: peak + bytes - least,
        replay_time: Duration::from_nanos(nanoseconds),
    });
    Ok(BudgetCosts {
        saved_bytes,
        budgets: budgets.collect(),
    })
}

impl BudgetCosts {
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
        writeln!(f, "budget        held        peak  replay time")?;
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
                "{name:>6}  {:>10}  {:>10}  {milliseconds:>8.1} ms",
                size(cost.bytes),
                size(cost.peak_bytes)
            )?;
        }
        Ok(())
    }
}
