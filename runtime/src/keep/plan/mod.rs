//! Chooses what a `budget` puts into the cache, for the least replay time.
//!
//! A plan is made from one finished forward, and is used by the forwards that follow. It is only a
//! prediction, and eviction is the guarantee.
//!
//! Eviction alone would do, but a plan does better in three ways. It fills the budget to the last
//! bytes, where eviction stops up to one value short. It knows which values later regions hold or
//! read. And forward never takes the memory for values that it would only evict again.

mod choice;
mod frontier;
mod model;
mod planner;

pub(super) use self::model::Model;
pub(crate) use self::planner::Price;
pub(super) use self::planner::{ForwardKey, Plan, Plans, RegionKey, prices};
