//! The functions that run a user's closure in tiles.

use std::any::type_name_of_val;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::without_cached_casts;

use super::cutter::Cutter;
use super::follow::Join;
use super::rows::join_rows;
use super::sum::add_up;
use super::tiling::Tiling;
use crate::site::{Site, Turn};

/// Runs `tile` on runs of rows along `dim`, each as a region, and joins the results along `dim`.
///
/// Only one tile's activations are alive at a time, also under `no_grad`. Each row of the result
/// must depend on that row of the inputs alone. Every call checks that, by following the rows
/// through the closure's operators. See [`assume_independent_rows`](crate::assume_independent_rows).
///
/// The rows of a tile follow from the closure's cost, unless the policy option `tile` sets them. Where
/// tiles would not lower the peak, and with checkpointing switched off, `tile` gets all rows at once.
///
/// Tiles change the order of sums, so results are as accurate as the plain run's, but not bit for
/// bit the same.
///
/// ```
/// # use tch::{Device, Kind, Tensor};
/// # let new = |sizes: &[i64]| Tensor::randn(sizes, (Kind::Float, Device::Cpu)).set_requires_grad(true);
/// # let (x, up, down) = (new(&[2, 100, 8]), new(&[8, 32]), new(&[32, 8]));
/// let y = tch_checkpoint::tiled(1, [&x], |[x]| x.matmul(&up).silu().matmul(&down));
/// assert_eq!(y.size(), [2, 100, 8]);
/// ```
///
/// # Panics
///
/// Where [`f_tiled`] returns an error.
#[track_caller]
pub fn tiled<const N: usize>(
    dim: i64,
    inputs: [&Tensor; N],
    tile: impl FnMut([Tensor; N]) -> Tensor,
) -> Tensor {
    turn_of(&tile).tiled(dim, inputs, tile)
}

/// Like [`tiled`], for a closure that may fail.
///
/// It also fails if the inputs differ in their size along `dim`, or if the rows depend on each other.
#[track_caller]
pub fn f_tiled<const N: usize, E: From<TchError>>(
    dim: i64,
    inputs: [&Tensor; N],
    tile: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    turn_of(&tile).f_tiled(dim, inputs, tile)
}

/// Like [`tiled`], but adds the results up. So `tile` must sum over its rows, and not average.
///
/// If a result is one number, its gradients are taken at once, and backward only scales them. The
/// step then has no more products than the plain one.
///
/// ```
/// # use tch::{Device, Kind, Tensor};
/// # let new = |sizes: &[i64]| Tensor::randn(sizes, (Kind::Float, Device::Cpu)).set_requires_grad(true);
/// # let (hidden, head) = (new(&[2, 100, 8]), new(&[8, 32]));
/// # let labels = Tensor::randint(32, [2, 100], (Kind::Int64, Device::Cpu));
/// let total = tch_checkpoint::tiled_sum(1, [&hidden, &labels], |[hidden, labels]| {
///     let capped = (hidden.matmul(&head) / 30.0).tanh() * 30.0;
///     -capped.log_softmax(-1, Kind::Float).gather(-1, &labels.unsqueeze(-1), false).sum(None)
/// });
/// (total / labels.numel() as f64).backward();
/// ```
///
/// # Panics
///
/// Where [`f_tiled_sum`] returns an error.
#[track_caller]
pub fn tiled_sum<const N: usize>(
    dim: i64,
    inputs: [&Tensor; N],
    mut tile: impl FnMut([Tensor; N]) -> Tensor,
) -> Tensor {
    let turn = turn_of(&tile);
    or_panic(run(turn, Join::Sum, dim, inputs, |parts| Ok(tile(parts))))
}

/// Like [`tiled_sum`], for a closure that may fail. It also fails where [`f_tiled`] does.
#[track_caller]
pub fn f_tiled_sum<const N: usize, E: From<TchError>>(
    dim: i64,
    inputs: [&Tensor; N],
    tile: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    run(turn_of(&tile), Join::Sum, dim, inputs, tile)
}

impl Turn {
    /// [`tiled`] at this site, under its options.
    #[track_caller]
    pub fn tiled<const N: usize>(
        self,
        dim: i64,
        inputs: [&Tensor; N],
        mut tile: impl FnMut([Tensor; N]) -> Tensor,
    ) -> Tensor {
        or_panic(self.f_tiled(dim, inputs, |parts| Ok(tile(parts))))
    }

    /// [`f_tiled`] at this site, under its options.
    pub fn f_tiled<const N: usize, E: From<TchError>>(
        self,
        dim: i64,
        inputs: [&Tensor; N],
        tile: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
    ) -> Result<Tensor, E> {
        run(self, Join::Rows, dim, inputs, tile)
    }
}

#[track_caller]
fn turn_of<F>(tile: &F) -> Turn {
    Site::new(type_name_of_val(tile), "tiles", &[]).lone()
}

/// The result of an `f_` function, for the form of it that panics.
#[track_caller]
pub fn or_panic(outcome: Result<Tensor, TchError>) -> Tensor {
    match outcome {
        Ok(result) => result,
        Err(error) => panic!("{error}"),
    }
}

fn run<const N: usize, E: From<TchError>>(
    turn: Turn,
    join: Join,
    dim: i64,
    inputs: [&Tensor; N],
    mut tile: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    match Tiling::of(turn, dim, &inputs)? {
        Some(tiling) => run_in_tiles(tiling, join, inputs, tile),
        None => tile(inputs.map(Tensor::shallow_clone)),
    }
}

pub(super) fn run_in_tiles<const N: usize, E: From<TchError>>(
    tiling: Tiling,
    join: Join,
    inputs: [&Tensor; N],
    tile: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    let cutter = Cutter::new(tiling, join, inputs)?;
    // A cast that tiles shared would be held until backward, and add up its gradient in few bits.
    without_cached_casts(|| match join {
        Join::Rows => join_rows(cutter, tile),
        Join::Sum => add_up(cutter, tile),
    })
}
