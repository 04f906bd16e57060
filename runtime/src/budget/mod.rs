//! Budgets: choosing what to keep for the least replay time, and never holding more than allowed.
//!
//! Under a budget, every tape stays able to replay everything, and what it keeps is only a cache.
//! So a plan is a prediction that may be wrong, and the ledger is the guarantee.

mod choice;
mod costs;
mod frontier;
mod ledger;
mod model;
mod planner;
mod survey;

pub(crate) use self::costs::{CostKey, Costs};
pub(crate) use self::ledger::{Allowance, Entry, Ledger};
pub(crate) use self::model::{Budgeted, Model, ModelOp, ModelValue};
pub use self::survey::{BudgetCost, BudgetCosts, budget_costs};
