//! Decides what stays in memory between forward and backward.
//!
//! A region must *hold* what it cannot replay, such as its input. Beyond that it may *keep* values
//! that it could replay, to save the time. This folder makes that choice, for three options:
//!
//! | Option | Its limit | When the limit is enforced |
//! | --- | --- | --- |
//! | `budget` | The bytes that regions hold and keep | When an outermost region or the forward ends. In a region with no plan, also before each operator |
//! | `peak` | The bytes that a step adds to the device | Before each allocation on the CPU, before each operator on an accelerator, and after an allocation that fails. A limit that cannot be met rises |
//! | `keep` | None | Never. Despite its name it makes values *held*. See [`selection`] |
//!
//! # The rules
//!
//! 1. **A kept value can always be replayed instead.** The tape records its operator all the same,
//!    and the cache only owns its storage. So eviction is just dropping a handle. It cannot fail, it
//!    is allowed on any thread, and a poor choice costs time but never a gradient.
//! 2. **A value is ranked late.** Its *worth* is the replay time that it saves for each byte, which
//!    depends on what autograd saves after it. So it waits as a *working* value in a [`window`] of
//!    recent operators. When it leaves that, it becomes *spare* if it has any worth.
//! 3. **A long forward is cut.** Replaying it in one piece would take the plain run's memory. So under
//!    `peak`, and in a large region with no option, the tape is divided into segments where few bytes
//!    cross, and after each layer. The values that cross are a *cut*, from which the next segment is
//!    replayed.
//! 4. **There is one order.** Both limits evict through [`cache_set`]. First go the
//!    *optional* values, which a run with every layer checkpointed would not hold: the spare ones from
//!    the least worth up, and then a layer's working values in forward. The rest are *essential*. Of
//!    those, working values and cuts share the memory equally: the oldest working value goes, or the
//!    cut whose loss joins the two shortest segments.
//! 5. **Only optional values make way for a margin.** They leave a part of the device free, against
//!    fragmentation. An essential value goes only if the device is full, or an allocation has failed.
//!    So where every layer fits, `peak` fits too. It replays more only if the allocator's free memory
//!    is in such small pieces that an allocation fails with no optional value left.
//! 6. **Nothing is kept beyond the plain run's memory.** See [`plain_bound`].
//! 7. **Costs are modelled, and not timed.** So equal runs keep the same values.
//! 8. **An evicted value is moved instead of dropped if that costs less.** That needs a [`destination`],
//!    which `offload` gives. [`moves`] explains how the copies hide behind computation. Before an
//!    essential value is dropped, all else moves that can: cuts, held values, and the optimiser's state.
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
//! `TCH_CHECKPOINT=trace` prints the ranks, the eviction and the replay. `tape/replay/mod.rs` lists
//! all the ways in which a value comes back.
//!
//! # The files
//!
//! | Job | Files |
//! | --- | --- |
//! | What a tape calls | [`keepers`], which hands each value to [`cutter`] or to [`budgeted`] |
//! | The cache and its order | [`cache`], [`cache_set`], [`ranking`], [`window`], [`order`] |
//! | Moving values off the device | [`mover`], [`moves`], [`link`], [`destination`] |
//! | The limit of `budget` | [`budget`], [`plan`] |
//! | The limit of `peak` | [`peak`], [`step_memory`], [`evictable`], [`plain_bound`] |
//! | How much room there is | [`gauge`], [`room`], [`device_bound`], [`margins`], [`resident`], [`allocator`] |
//! | Before an operator, and after a failure | [`reserve`], [`recovery`] |

pub(crate) mod allocator;
pub(crate) mod budget;
mod budgeted;
mod cache;
mod cache_set;
mod cutter;
pub(crate) mod destination;
mod device_bound;
pub(crate) mod evictable;
mod forward;
mod gauge;
mod keepers;
mod link;
mod margins;
mod mover;
mod moves;
mod order;
pub(crate) mod peak;
mod plain_bound;
mod plan;
mod ranking;
pub(crate) mod recovery;
pub(crate) mod reserve;
mod resident;
mod room;
pub(crate) mod selection;
pub(crate) mod step_memory;
mod window;

pub(crate) use self::forward::{Forward, LiveValues};
pub(crate) use self::gauge::StepInput;
pub(crate) use self::keepers::{FEWEST_LAYERS, Keepers, RegionKeeping, RegionStart};
pub(crate) use self::room::Need;

#[cfg(test)]
mod tests;
