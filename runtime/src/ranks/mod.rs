//! The add-on behind `distribute_saved_activations`: of an input that all tensor-parallel ranks have
//! alike, each rank holds only its share.
//!
//! In forward, [`split`] takes over a region's inputs and keeps a [`share`] of each. When backward
//! reaches the region, the ranks [`gather`] them again.
//!
//! A rank cannot fetch from the others when it likes. They must all make the same calls in the same
//! order, or they wait for each other for ever. So what is gathered follows from the program's
//! structure alone, and never from what a rank keeps, replays or still owns.

mod add_on;
#[cfg(feature = "c10d")]
mod c10d;
mod gather;
mod group;
mod header;
mod share;
mod split;
mod thread;

pub(crate) use self::add_on::RanksAddOn;
#[cfg(feature = "c10d")]
pub use self::c10d::ProcessGroup;
pub use self::group::TensorParallelGroup;
pub use self::thread::{replicated_write, set_tensor_parallel_group};
