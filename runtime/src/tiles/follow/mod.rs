//! Follows a tile's rows through its operators, to prove that no row depends on another.
//!
//! # Why not try it out
//!
//! Comparing a few rows with their halves shows only what today's numbers show. A branch whose gain
//! starts at zero hides from that, although its gradient is wrong from the first step. So the proof
//! looks at operators and shapes, and never at the values of weights or activations. It is made anew in
//! every tile, because one site may run other layers in other modes.
//!
//! # What a tensor can be
//!
//! | [`Place`](place::Place) | The tensor |
//! | --- | --- |
//! | Shared | Does not depend on the rows, as a weight does not |
//! | Along | Has the rows along one dimension, each of which depends on that row of the inputs alone |
//! | One row | Belongs to a single row, so no dimension shows where the rows are |
//! | Sum | Was summed over the rows. The tiles' sums add up to the whole's, so only linear operators may follow |
//! | Mixed | Is none of those, and would be another in the plain run |
//!
//! An operator's [`rules`] say which of its dimensions are independent, and [`infer`] works out its
//! results from that. An operator with no rule mixes. A mixed result in floating point is refused at
//! once. Mixed integers, such as counts, are refused only if they reach such a result or the tile's own.
//!
//! Views never come to the runtime. So what is remembered is where the rows lie in each *storage*, and a
//! tensor's strides then say which of its dimensions has them. See [`row_map`].
//!
//! # Positions and sizes
//!
//! A shared tensor that lies along the rows, as a table of positions does, would give each tile its
//! first entries. It is refused unless it is [known to be alike](shared) along that dimension.
//!
//! Rust code can also use the tile's size, as in `sum / rows as f64`, and no rule would notice. So each
//! tile lists the numbers and the shared tensors that met its rows in a [`recipe`]. A call's tiles have at
//! least two sizes, and their recipes must be the same.
//!
//! # Routing
//!
//! Experts sort and select rows, which is valid if each entry goes back to the row that it came from, and
//! none is dropped for lack of capacity. Here alone are values read, those of the indices. See [`routing`].
//!
//! # What cannot be seen
//!
//! Whatever Rust code decides without an operator: a branch on a size that no tile reaches, a write
//! through a raw pointer, or a count of its own calls that it uses for no tensor.
//!
//! # The files
//!
//! [`follower`] hears of each operator, and has [`before`] and [`after`] update its [`state`]. That has
//! the [`content`] of all [`storages`], and the tile's [`footprint`] in memory.

mod after;
mod before;
mod content;
mod follower;
mod footprint;
mod infer;
mod place;
mod recipe;
mod refusal;
mod routing;
mod row_map;
mod rules;
mod shared;
mod state;
mod step;
mod storages;

pub(super) use self::follower::Follower;
pub use self::follower::assume_independent_rows;
pub(super) use self::footprint::Footprint;
pub(super) use self::refusal::Join;
pub(super) use self::row_map::RowMap;
