//! The add-on behind `offload`: it moves what regions hold off their device until backward.
//!
//! The core tells the [`queue`] of each storage that a region holds. Once nothing else owns such a
//! storage, the queue sends it to its [`place`], and leaves an [`Offloaded`](offloaded::Offloaded) in
//! its stead. During backward the queue fetches the storages a little ahead of their use.
//!
//! Under a `peak`, regions hold little, and the core's eviction decides what moves. This add-on then gives
//! it a place for its [`values`], and two more things to evict: what regions hold under `"auto"` alone,
//! in [`reserves`], and the optimiser's [`state`].
//!
//! | Job | Files |
//! | --- | --- |
//! | When a storage leaves and returns | [`queue`], [`departures`], [`offloaded`] |
//! | Where it goes | [`place`] chooses among [`host`] and [`disk`], which each make a [`replica`] |
//! | The host's memory | [`host_buffer`], [`pinned`], [`pin_limit`] |
//! | Copies and files | [`transfer`], [`spill`], [`worker`], [`rate`] |
//!
//! # Adding a place
//!
//! 1. In a new file, implement [`Replica`](replica::Replica), and write a `send` that makes one.
//! 2. In [`place`], add a variant to `Route`, say in `Route::to` when it is taken, and call your `send`
//!    in `Route::send`. No other file decides where a storage goes. Give it a speed in [`rate`].
//! 3. Test it in `runtime/tests/runtime/offload.rs`, which also pins what each option does today.
//!
//! The core needs no change. If users are to ask for the place by a new word, that word is also a new
//! variant of `Offload` in the `policy` crate, because the attribute checks options at compile time.

mod add_on;
mod departures;
mod disk;
mod host;
mod host_buffer;
mod offloaded;
mod pin_limit;
mod pinned;
mod place;
mod queue;
mod rate;
mod replica;
mod reserves;
mod spill;
mod state;
mod transfer;
mod values;
mod warnings;
mod worker;

pub(crate) use self::add_on::OffloadAddOn;
