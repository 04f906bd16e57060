//! Chooses what to keep for the least replay time within a budget.
//!
//! What a budget keeps can always be replayed instead. So a plan is a prediction that may be wrong,
//! and eviction is the guarantee. A region without a plan keeps all it can, and eviction chooses.

mod choice;
mod frontier;
mod model;
mod planner;

pub(crate) use self::model::{Model, useless, worth};
pub(crate) use self::planner::{Forward, Plan, Plans, Turn, prices};
