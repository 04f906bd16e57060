//! What `tile!` asks of a layer's call, so that the compiler can say why one cannot be tiled.

use tch::{TchError, Tensor};

use crate::site::Turn;

/// The features are the last dimension, and the tokens come before them.
const TOKENS: i64 = -2;

/// A tensor, as a layer takes it.
#[diagnostic::on_unimplemented(
    message = "this call cannot run in tiles: its first argument is `{Self}`",
    label = "tiles are cut from this, so it must be a `Tensor` or a `&Tensor`",
    note = "take the field out of `tile_modules`, or use `tch_checkpoint::tiled`"
)]
pub trait TileInput {
    /// A tile, passed as the whole would be.
    type Tile<'a>;

    /// The whole.
    fn whole(&self) -> &Tensor;

    /// Passes `tile` in the way of `self`.
    fn pass<'a>(&self, tile: &'a Tensor) -> Self::Tile<'a>;
}

impl TileInput for Tensor {
    type Tile<'a> = Self;

    fn whole(&self) -> &Tensor {
        self
    }

    fn pass(&self, tile: &Tensor) -> Self {
        tile.shallow_clone()
    }
}

#[diagnostic::do_not_recommend]
impl<T: TileInput> TileInput for &T {
    type Tile<'a> = &'a Tensor;

    fn whole(&self) -> &Tensor {
        T::whole(self)
    }

    fn pass<'a>(&self, tile: &'a Tensor) -> &'a Tensor {
        tile
    }
}

/// What a layer may return from each tile.
#[diagnostic::on_unimplemented(
    message = "this call cannot run in tiles: it returns `{Self}`",
    label = "only a `Tensor` can be joined, or a `Result` of one whose error is `From<TchError>`",
    note = "take the field out of `tile_modules`, or use `tch_checkpoint::tiled`"
)]
pub trait TileOutput: Sized {
    /// Runs `call` on each tile of `input`, and joins the results.
    #[track_caller]
    fn join(turn: Turn, input: &Tensor, call: impl Fn(&Tensor) -> Self) -> Self;
}

impl TileOutput for Tensor {
    fn join(turn: Turn, input: &Tensor, call: impl Fn(&Tensor) -> Self) -> Self {
        turn.tiled(TOKENS, [input], |[tile]| call(&tile))
    }
}

#[diagnostic::do_not_recommend]
impl<E: From<TchError>> TileOutput for Result<Tensor, E> {
    fn join(turn: Turn, input: &Tensor, call: impl Fn(&Tensor) -> Self) -> Self {
        turn.f_tiled(TOKENS, [input], |[tile]| call(&tile))
    }
}

/// What a call can be given any number of times.
#[diagnostic::on_unimplemented(
    message = "this call cannot run once for each tile: it uses up or changes a `{Self}`",
    label = "each tile's call gets this, so it must be `Copy`, as a number or a `&` reference is",
    note = "take the field out of `tile_modules`, or use `tch_checkpoint::tiled`"
)]
pub trait SameForEachTile {}

#[diagnostic::do_not_recommend]
impl<T: Copy> SameForEachTile for T {}

/// Passes on an argument that is not split.
pub fn same_for_each_tile<T: SameForEachTile>(argument: T) -> T {
    argument
}

/// Runs `call` in tiles along the tokens of `input`. One with no tokens before its features is whole.
#[track_caller]
pub fn call_in_tiles<R: TileOutput>(turn: Turn, input: &Tensor, call: impl Fn(&Tensor) -> R) -> R {
    match input.dim() {
        0 | 1 => call(input),
        _ => R::join(turn, input, call),
    }
}
