//! Runs code that treats each row alone on a few rows at a time.
//!
//! | Job | Files |
//! | --- | --- |
//! | What the user and `tile!` call | [`run`], [`call`], [`cross_entropy`] |
//! | A call's site and regions | [`tiling`] |
//! | How many rows each tile gets | [`plan`], [`cost`] |
//! | Running one tile, and proving that its rows are independent | [`cutter`], [`follow`] |
//! | Joining the results, or adding them up | [`rows`], [`sum`], [`ahead`] |
//! | Adding up the weights' gradients in enough bits | [`gates`], [`sums`] |

mod ahead;
mod call;
mod cost;
mod cross_entropy;
mod cutter;
mod follow;
mod gates;
mod plan;
mod rows;
mod run;
mod sum;
mod sums;
mod tiling;

pub use self::call::{TileInput, call_in_tiles, same_for_each_tile};
pub use self::cross_entropy::{LinearCrossEntropy, f_linear_cross_entropy, linear_cross_entropy};
pub use self::follow::assume_independent_rows;
pub use self::run::{f_tiled, f_tiled_sum, or_panic, tiled, tiled_sum};
