//! Fine-tunes a pretrained decoder on long runs of text, under a `peak` and with tiles.

#[path = "../hub.rs"]
mod hub;
mod model;

use std::fs;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use indicatif::ProgressBar;
use serde_json::Value;
use tch::nn::{AdamW, OptimizerConfig, VarStore};
use tch::{Device, Tensor};
use tch_checkpoint::{Config, Policy, memory};
use tch_checkpoint_examples::step::{Cost, mebibytes};

use hub::Published;
use model::Decoder;

/// Fine-tunes a pretrained decoder to continue a text, on CUDA when there is one.
#[derive(Parser)]
struct Arguments {
    /// A text file
    text: PathBuf,
    /// A model of Llama's kind on the Hugging Face hub, or a folder with the same files
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M")]
    model: String,
    /// Tokens in each step
    #[arg(long, default_value = "2048")]
    length: NonZeroU32,
    /// Give each step a length of its own, from this many tokens up to --length
    #[arg(long, value_name = "TOKENS")]
    shortest: Option<NonZeroU32>,
    /// Optimiser steps
    #[arg(long, default_value_t = 10)]
    steps: u64,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 5e-5)]
    learning_rate: f64,
    /// `auto`, what a step may add, a limit such as '4GiB total', or `none` to checkpoint every layer
    #[arg(long, default_value = "auto")]
    peak: String,
    /// Make all the logits at once, to compare
    #[arg(long)]
    no_tiles: bool,
    /// After training, chart one more step's memory in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Write the fine-tuned weights to this safetensors file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

fn main() -> Result<()> {
    tch_checkpoint::load_cuda();
    let arguments = Arguments::parse();
    arguments.check()?;
    Config::new(arguments.policy()?).install()?;

    let device = Device::cuda_if_available();
    let published = Published::find(&arguments.model);
    let config = config_of(&published)?;
    let windows = windows(&arguments, &published)?.to(device);
    let variables = VarStore::new(device);
    let model = Decoder::new(&variables.root(), &config);
    published.load_weights(&variables, str::to_owned, |_| false)?;
    let loss = |step: u64| {
        let window = windows.narrow(0, step as i64 % windows.size()[0], 1);
        let window = window.narrow(1, 0, arguments.length_of(step) + 1);
        let (ids, labels) = (window.slice(1, 0, -1, 1), window.slice(1, 1, None, 1));
        match arguments.no_tiles {
            true => model.loss_without_tiles(&ids, &labels),
            false => model.loss(&ids, &labels),
        }
    };

    let mut optimizer = AdamW::default().build(&variables, arguments.learning_rate)?;
    let progress = ProgressBar::new(arguments.steps);
    for step in progress.wrap_iter(0..arguments.steps) {
        let (loss, cost) = Cost::of_training(&variables, || loss(step));
        optimizer.step();
        let line = format!(
            "step {:3}  loss {:<10}  activation peak {:.1} MiB  time {:.2} s",
            step + 1,
            f32::try_from(loss)?,
            mebibytes(cost.peak),
            cost.time.as_secs_f64()
        );
        progress.suspend(|| println!("{line}"));
    }
    if let Some(size) = resident_peak() {
        eprintln!("the process's resident size was at most {size}");
    }
    if let Some(file) = &arguments.save {
        variables.save(file)?;
    }
    if let Some(file) = &arguments.chart {
        fs::write(file, memory::chart(device, || loss(0).backward())?)?;
    }
    Ok(())
}

/// As Linux gives it, in kB.
fn resident_peak() -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(size.trim().to_owned())
}

fn config_of(published: &Published) -> Result<model::Config> {
    let config: model::Config = published.config(&[
        ("model_type", "llama".into()),
        ("hidden_act", "silu".into()),
        ("rope_scaling", Value::Null),
        ("attention_bias", false.into()),
        ("mlp_bias", false.into()),
    ])?;
    let (width, heads) = (config.hidden_size, config.num_attention_heads);
    let shared = config.num_key_value_heads;
    let sizes = [
        config.vocab_size,
        config.intermediate_size,
        width,
        heads,
        shared,
    ];
    ensure!(
        sizes.iter().all(|size| *size > 0) && width % (2 * heads) == 0 && heads % shared == 0,
        "config.json needs sizes above 0, and heads of an even width in groups of one size"
    );
    Ok(config)
}

/// A row for each step: its tokens, and the one that follows them.
fn windows(arguments: &Arguments, published: &Published) -> Result<Tensor> {
    let (file, length) = (arguments.text.display(), i64::from(arguments.length.get()));
    let text =
        fs::read_to_string(&arguments.text).with_context(|| format!("cannot read {file}"))?;
    let tokens = published.tokenizer()?.encode(text, false);
    let ids = Tensor::from_slice(&Vec::from_iter(
        (tokens.map_err(Error::from_boxed)?.get_ids().iter()).map(|id| i64::from(*id)),
    ));
    let count = ids.size()[0];
    ensure!(
        count > length,
        "{file} has {count} tokens, and a step takes more than {length}; lower --length"
    );
    Ok(ids.unfold(0, length + 1, length))
}

impl Arguments {
    fn check(&self) -> Result<()> {
        ensure!(
            self.learning_rate > 0.0 && self.learning_rate.is_finite(),
            "--learning-rate must be above 0"
        );
        ensure!(
            self.shortest.is_none_or(|shortest| shortest <= self.length),
            "--shortest must be at most --length"
        );
        (self.save.iter()).try_for_each(|file| hub::check_output(file, "safetensors"))?;
        (self.chart.iter()).try_for_each(|file| hub::check_output(file, "svg"))
    }

    /// Lengths jump about between the shortest and the longest, in eight sizes.
    fn length_of(&self, step: u64) -> i64 {
        let longest = i64::from(self.length.get());
        let shortest = self.shortest.map_or(longest, |tokens| tokens.get().into());
        let place = (step % 8 * 3 % 8) as i64;
        longest - (longest - shortest) * place / 7
    }

    fn policy(&self) -> Result<Policy> {
        let peak = Some(("peak", self.peak.as_str())).filter(|(_, peak)| *peak != "none");
        let policy = Policy::parse(peak)?;
        Ok(match self.no_tiles {
            true => policy.tile(self.length.get() as usize),
            false => policy,
        })
    }
}
