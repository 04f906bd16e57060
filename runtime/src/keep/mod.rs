//! Decides what stays in memory between forward and backward.
//!
//! A region must *hold* what it cannot replay, such as its input. Beyond that it may *keep* values
//! that it could replay, to save the time. This folder makes that choice, for three options:
//!
//! | Option | Its limit | When the limit is enforced |
//! | --- | --- | --- |
//! | `budget` | The bytes that regions hold and keep | When a region ends |
//! | `peak` | The bytes that a step adds to the device | Before each allocation |
//! | `keep` | None | Never. See [`selection`] |
//!
//! # The rules
//!
//! 1. **A kept value can always be replayed instead.** The tape records its operator all the same,
//!    and the cache only owns its storage. So eviction is just dropping a handle. It cannot fail, it
//!    is allowed on any thread, and a poor choice costs time but never a gradient.
//! 2. **There is one order.** A value's *worth* is the replay time that it saves for each byte, and
//!    the value of least worth goes first. Both limits evict through [`cache::CacheSet::evict`].
//! 3. **A value is ranked late.** Its worth depends on what autograd saves after it. So it waits as a
//!    *working* value in a [`window`] of recent operators, and is ranked when it leaves that.
//! 4. **Cuts go last.** Replaying a long forward in one piece would take the plain run's memory. So
//!    under `peak` the tape is divided into segments, where few bytes cross. The values that cross
//!    are a *cut*, from which the next segment is replayed. Evicting a cut joins two segments.
//! 5. **Costs are modelled, and not timed.** So equal runs keep the same values.
//!
//! A budget's forward is the same from step to step, so a [`plan`] from an earlier step says which
//! values are worth putting into the cache at all. The plan may be wrong, and eviction then holds
//! the limit.
//!
//! # An example
//!
//! A region computes `a = x.mm(w)`, `b = a.sin()` and `c = b.cos()`, and autograd saves `a` and `b`.
//!
//! 1. As each operator runs, [`Keepers::add_operator`] puts its result into the cache as working.
//! 2. When the window moves on, `a` is ranked high because a product is slow, and `b` is ranked low.
//!    Nothing will ask for `c`, so it leaves the cache.
//! 3. A later allocation would pass the `peak`. [`peak::make_room`] evicts `b`, and its bytes go.
//! 4. Backward asks for `b`. The replayer finds that the storage of `b` is gone, and that the storage
//!    of `a` is alive and unchanged. So it runs `sin` alone, and `b` is back.
//!
//! `TCH_CHECKPOINT=trace` prints each of these events.
//!
//! # The files
//!
//! | Job | Files |
//! | --- | --- |
//! | What a tape calls | [`keepers`], which hands each value to [`cutter`] or to [`budgeted`] |
//! | The cache and its order | [`cache`], [`ranking`], [`window`], [`order`] |
//! | The limit of `budget` | [`budget`], [`plan`] |
//! | The limit of `peak` | [`peak`], [`step_memory`], [`gauge`], [`reserve`], [`fragmentation`] |

pub(crate) mod budget;
mod budgeted;
mod cache;
mod cutter;
mod forward;
mod fragmentation;
mod gauge;
mod keepers;
mod order;
pub(crate) mod peak;
mod plan;
mod ranking;
pub(crate) mod reserve;
pub(crate) mod selection;
pub(crate) mod step_memory;
mod window;

pub(crate) use self::forward::{Forward, LiveValues};
pub(crate) use self::keepers::{Keepers, RegionKeeping, RegionStart};

#[cfg(test)]
mod tests;
