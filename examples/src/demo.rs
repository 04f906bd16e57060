//! Trains the plain encoder and its rewritten copy side by side, for `cargo xtask demo`.

use anyhow::Result;
use tch::Tensor;
use tch::nn::{Path, VarStore};

use crate::bert::{Config, Encoder, Tokens};
use crate::side_by_side::{Loss, Trainer, train};
use crate::synthetic::{Batch, wave_loss};

const LAYERS: i64 = 12;
const SHAPE: [i64; 3] = [8, 128, 256];

/// The signature of [`Encoder::new`], which each copy of the encoder shares.
pub type New<E> = fn(&Path, &Config) -> E;

/// The signature of [`Encoder::forward`].
pub type Forward<E> = fn(&E, &Tensor, &Tensor, Tokens, bool) -> Tensor;

/// Prints the comparison, and fails if the two encoders ever differ.
pub fn run<E: 'static>(new: New<E>, forward: Forward<E>) -> Result<()> {
    let [batch, length, width] = SHAPE;
    println!("{LAYERS} layers of width {width}, batch {batch}, length {length}, with dropout");
    let plain = trainer("plain", Encoder::new, Encoder::forward)?;
    train(plain, trainer("rewritten", new, forward)?)
}

fn trainer<E: 'static>(name: &'static str, new: New<E>, forward: Forward<E>) -> Result<Trainer> {
    let build = |variables: &VarStore| -> Loss {
        let encoder = new(&variables.root(), &Config::sized(LAYERS, SHAPE[2], 4));
        let Batch { hidden, mask } = Batch::random(SHAPE, variables.device());
        Box::new(move || wave_loss(&forward(&encoder, &hidden, &mask, Tokens::Padded, true)))
    };
    Trainer::new(name, tch_checkpoint::Config::default(), build)
}
