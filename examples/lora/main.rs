//! Low-rank adapters on a frozen transformer, with checkpointing's flags in the command line.

mod model;

use anyhow::Result;
use clap::Parser;
use tch::nn::VarStore;
use tch_checkpoint::CheckpointArgs;
use tch_checkpoint_examples::side_by_side::{Loss, train_with_and_without};
use tch_checkpoint_examples::synthetic::{Batch, wave_loss};

use model::{ADAPTER, Transformer};

const WIDTH: i64 = 128;

/// Trains LoRA adapters with and without checkpointing. Try --swap-attention --offload disk.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    checkpointing: CheckpointArgs,
}

fn build(variables: &VarStore) -> Loss {
    let model = Transformer::new(&variables.root(), 8, WIDTH);
    for (name, variable) in variables.variables() {
        let _ = variable.set_requires_grad(name.contains(ADAPTER));
    }
    // No gradient flows into the input, and unlike a reentrant scheme this needs none to.
    let batch = Batch::random([8, 128, WIDTH], variables.device());
    Box::new(move || wave_loss(&model.forward_t(&batch.hidden, true)))
}

fn main() -> Result<()> {
    train_with_and_without(Arguments::parse().checkpointing.config()?, build)
}
