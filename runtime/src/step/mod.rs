//! A step, which is the regions that one thread runs between two backward passes.
//!
//! The step counts each site's turns, and carries what its regions share: the limits of `peak`, the
//! counts of bytes and the ledger. When its backward ends, it tells each site what it has shown.

pub(crate) mod census;
mod site_in_step;
mod state;
mod survivors;

pub(crate) use self::site_in_step::SiteInStep;
pub(crate) use self::state::{LiveGraph, RegionRequest, Step};
