//! Where held values live, and the one ledger that counts them.

pub(crate) mod bound;
pub(crate) mod buffer;
pub(crate) mod cache;
pub(crate) mod fingerprint;
mod gauge;
mod held;
mod holes;
pub(crate) mod ledger;
pub(crate) mod mask;
mod patch;
mod place;
pub(crate) mod pool;
pub(crate) mod ranks;
pub(crate) mod stored;
mod survivors;
pub(crate) mod traffic;
pub(crate) mod usage;
pub(crate) mod writes;

pub(crate) use self::place::{chosen_pin_limit, spill_folder, unpin_idle_memory};
