//! Trains a model twice, plain and checkpointed, and prints how the two compare.

use anyhow::{Result, bail};
use indicatif::ProgressIterator;
use tch::nn::{Adam, Optimizer, OptimizerConfig, VarStore};
use tch::{Device, Tensor};
use tch_checkpoint::Config;

use crate::step::{Cost, Outcome, Step, mebibytes, reset_gradients};

const STEPS: usize = 4;

/// A model with its batch, as the function that gives their loss.
pub type Loss = Box<dyn Fn() -> Tensor>;

/// One of the two training runs.
pub struct Trainer {
    name: &'static str,
    config: Config,
    variables: VarStore,
    loss: Loss,
    optimizer: Optimizer,
    history: Vec<(f64, Cost)>,
}

impl Trainer {
    /// Builds a model from a fixed seed, on CUDA when there is one, to train under `config`.
    pub fn new(
        name: &'static str,
        config: Config,
        build: impl Fn(&VarStore) -> Loss,
    ) -> Result<Self> {
        tch_checkpoint::load_cuda();
        tch::manual_seed(0);
        let variables = VarStore::new(Device::cuda_if_available());
        let loss = build(&variables);
        reset_gradients(&variables);
        Ok(Self {
            name,
            config,
            optimizer: Adam::default().build(&variables, 1e-4)?,
            variables,
            loss,
            history: Vec::new(),
        })
    }

    fn step(&mut self, seed: usize) -> Result<Outcome> {
        let run = || Step::run(&self.variables, seed as i64, &self.loss);
        let step = self.config.scope(run)?;
        self.optimizer.step();
        self.history.push((step.loss, step.cost));
        Ok(step.outcome)
    }

    fn print_row(&self) {
        // The first step also warms up, checks the replay, or measures for a budget.
        let costs = || self.history[1..].iter().map(|(_, cost)| cost);
        let peak = mebibytes(costs().map(|cost| cost.peak).max().unwrap_or(0));
        let mut times: Vec<_> = costs().map(|cost| cost.time).collect();
        times.sort();
        let seconds = times[times.len() / 2].as_secs_f64();
        let (name, first, last) = (self.name, self.history[0].0, self.history[STEPS - 1].0);
        println!("{name:12}  {peak:11.1} MiB  {seconds:7.2} s  {first:.6} to {last:.6}");
    }
}

/// Fails if the two ever differ. `checkpointed` takes the last step, so its report can follow.
pub fn train(mut plain: Trainer, mut checkpointed: Trainer) -> Result<()> {
    println!(
        "Training both for {STEPS} steps on {:?}",
        plain.variables.device()
    );
    let mut difference = None;
    for seed in (0..STEPS).progress() {
        let (expected, actual) = (plain.step(seed)?, checkpointed.step(seed)?);
        difference = difference.or(expected.difference(&actual).map(str::to_owned));
    }
    println!("\n{:12}  activation peak  step time  loss", "");
    plain.print_row();
    checkpointed.print_row();
    if let Some(value) = difference {
        bail!("gradients are NOT identical: {value} differs");
    }
    println!("\nGradients are identical, bit for bit, in every step.");
    Ok(())
}

/// Trains one model with checkpointing off and under `config`, and prints the latter's report.
pub fn train_with_and_without(config: Config, build: fn(&VarStore) -> Loss) -> Result<()> {
    let plain = Trainer::new("plain", Config::off(), build)?;
    train(plain, Trainer::new("checkpointed", config, build)?)?;
    println!("\n{}", tch_checkpoint::last_step());
    Ok(())
}
