//! A mixture-of-experts transformer, with one rule for its attention and another for its experts.

mod model;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use tch::nn::{self, VarStore};
use tch_checkpoint::Config;
use tch_checkpoint_examples::side_by_side::{Loss, train_with_and_without};
use tch_checkpoint_examples::synthetic::{Batch, wave_loss};

use model::Block;

const WIDTH: i64 = 128;
const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/mixture_of_experts/rules.toml");

/// Trains a mixture-of-experts transformer with and without the rules of a TOML file.
#[derive(Parser)]
struct Arguments {
    /// Edit the file and run again: nothing is recompiled
    #[arg(default_value = RULES)]
    rules: PathBuf,
}

fn build(variables: &VarStore) -> Loss {
    let blocks = (0..4).map(|index| Block::new(&(variables.root() / index), WIDTH));
    let model = blocks.fold(nn::seq_t(), |model, block| model.add(block));
    let batch = Batch::random([8, 128, WIDTH], variables.device());
    Box::new(move || wave_loss(&batch.hidden.apply_t(&model, true)))
}

fn main() -> Result<()> {
    train_with_and_without(Config::from_file(Arguments::parse().rules)?, build)?;
    Ok(())
}
