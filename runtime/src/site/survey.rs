//! What each budget would cost, from one step.

use std::fmt;
use std::time::Duration;

use tch_checkpoint_policy::{Budget, Policy};

use super::config::Config;
use crate::base::error::ConfigError;
use crate::base::size::size;
use crate::engine::context::surveying;
use crate::engine::step_end::last_step;
use crate::keep::budget::BudgetLimit;

/// The rows of the table, which are closer together where a little memory buys the most time.
const SHOWN_PERCENTS: [u8; 11] = [5, 10, 15, 20, 25, 30, 40, 50, 60, 75, 100];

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
    let all = Budget::Percent(100.0);
    let limit = BudgetLimit::for_survey(all);
    let config = Config::new(Policy::new().budget(all));
    surveying(limit.clone(), || config.scope(step))?;
    let survey = limit.take_survey();
    let Some(least) = survey.prices.first() else {
        let problem = "backward reached no region; run a checkpointed forward and its backward";
        return Err(ConfigError::new("budget_costs", problem));
    };
    let least_peak = last_step().peak.unwrap_or_default().bytes;
    let mut budgets = Vec::new();
    for price in &survey.prices {
        budgets.push(BudgetCost {
            bytes: price.bytes,
            peak_bytes: least_peak + (price.bytes - least.bytes),
            replay_time: Duration::from_nanos(price.nanoseconds),
        });
    }
    Ok(BudgetCosts {
        saved_bytes: survey.saved_bytes,
        budgets,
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
        let mut rows = Vec::new();
        if let Some(least) = self.budgets.first() {
            rows.push(("least".to_owned(), *least));
        }
        for percent in SHOWN_PERCENTS {
            if let Some(cost) = self.within(Budget::Percent(percent.into())) {
                rows.push((format!("{percent}%"), cost));
            }
        }
        for (name, cost) in rows {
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
