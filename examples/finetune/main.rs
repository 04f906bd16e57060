//! Fine-tunes a pretrained BERT on a text file. The one line of checkpointing is in `model.rs`.

#[path = "../hub.rs"]
mod hub;
mod model;
mod pretrained;
mod text;

use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tch::nn::{AdamW, OptimizerConfig, VarStore};
use tch::{Device, Tensor};
use tch_checkpoint_examples::step::{Cost, mebibytes};

use model::MaskedLanguageModel;
use pretrained::Pretrained;
use text::Corpus;

/// Fine-tunes a pretrained BERT to fill in masked words, on CUDA when there is one.
///
/// Run it again with TCH_CHECKPOINT=off to see the same losses in more memory.
#[derive(Parser)]
struct Arguments {
    /// A text file with one sample on each line
    text: PathBuf,
    /// A BERT on the Hugging Face hub, or a folder with the same files
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    /// Optimiser steps
    #[arg(long, default_value_t = 30)]
    steps: usize,
    /// Samples in each step
    #[arg(long, default_value = "16")]
    batch_size: NonZeroU16,
    /// Cut each sample to this many tokens
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(3..))]
    max_length: u16,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 2e-4)]
    learning_rate: f64,
    /// Write the fine-tuned weights to this safetensors file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Before training, write the first batch's ids and hidden states to this safetensors file
    #[arg(long, value_name = "FILE")]
    hidden_states: Option<PathBuf>,
}

fn main() -> Result<()> {
    tch_checkpoint::load_cuda();
    let arguments = Arguments::parse();
    arguments.check()?;
    let text = std::fs::read_to_string(&arguments.text)
        .with_context(|| format!("cannot read {}", arguments.text.display()))?;

    let pretrained = Pretrained::find(&arguments.model);
    let config = pretrained.config()?;
    let max_length = i64::from(arguments.max_length).min(config.max_position_embeddings);
    let corpus = Corpus::new(&text, pretrained.tokenizer()?, max_length as usize)?;
    let batch_size = arguments.batch_size.get().into();

    tch::manual_seed(0);
    let device = Device::cuda_if_available();
    let variables = VarStore::new(device);
    let model = MaskedLanguageModel::new(&variables.root(), &config);
    pretrained.load_weights(&variables)?;

    if let Some(file) = &arguments.hidden_states {
        let batch = corpus.batch(0, batch_size, device);
        let hidden = tch::no_grad(|| model.forward(&batch.ids, &batch.mask, false));
        Tensor::write_safetensors(&[("ids", batch.ids), ("hidden", hidden)], file)?;
    }

    let mut optimizer = AdamW::default().build(&variables, arguments.learning_rate)?;
    for step in 0..arguments.steps {
        let batch = corpus.batch(step, batch_size, device);
        let cloze = corpus.hide_words(&batch);
        let (loss, cost) = Cost::of_training(&variables, || model.loss(&cloze));
        optimizer.step();
        println!(
            "step {:3}  loss {:<10}  held {:.1} MiB  activation peak {:.1} MiB",
            step + 1,
            f32::try_from(loss)?,
            mebibytes(cost.held),
            mebibytes(cost.peak)
        );
    }
    if let Some(file) = &arguments.save {
        variables.save(file)?;
    }
    Ok(())
}

impl Arguments {
    /// Finds out before training what would spoil it or lose its result.
    fn check(&self) -> Result<()> {
        ensure!(
            self.learning_rate > 0.0 && self.learning_rate.is_finite(),
            "--learning-rate must be above 0"
        );
        for file in self.save.iter().chain(&self.hidden_states) {
            hub::check_output(file, "safetensors")?;
        }
        Ok(())
    }
}
