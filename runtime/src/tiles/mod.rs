//! Runs code that treats each row alone on a few rows at a time.
//!
//! [`tiling`] cuts a call's inputs into tiles, and makes each tile a region, after a [`trial`] has
//! shown that the rows are independent. The results are joined by [`rows`] or added up by [`sum`].
//! [`gates`] has the weights' gradients added up in enough bits.

mod ahead;
mod call;
mod cross_entropy;
mod gates;
mod rows;
mod run;
mod sum;
mod sums;
mod tiling;
mod trial;

pub use self::call::{TileInput, call_in_tiles, same_for_each_tile};
pub use self::cross_entropy::{f_linear_cross_entropy, linear_cross_entropy};
pub use self::run::{f_tiled, f_tiled_sum, or_panic, tiled, tiled_sum};
