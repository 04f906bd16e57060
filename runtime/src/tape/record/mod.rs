//! Fills a graph from the dispatcher, and holds what it cannot replay.

mod budget;
mod call;
mod check;
mod coverage;
mod dropout;
mod factory;
mod peak;
pub(crate) mod random;
mod regions;
mod repeats;
mod save;
mod slots;
mod split;
pub(crate) mod tape;
mod writes;

pub(crate) use self::call::Outcome;
pub(crate) use self::check::{Expected, FullCheck};
pub(crate) use self::peak::Cutter;
pub(crate) use self::repeats::may_race;
