//! Values that every rank has alike, of which each holds only its share.
//!
//! A rank cannot fetch from the others when it likes, as it can from a [`place`](super::place): they
//! must all make the same calls in the same order. So nothing here depends on what a rank keeps,
//! replays or still owns.

mod gather;
mod group;
mod header;
mod share;

pub(crate) use self::gather::{Entered, Gather};
pub(crate) use self::group::Ranks;
pub use self::group::TensorParallelGroup;
pub(crate) use self::share::{Share, Split};
