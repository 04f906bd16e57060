//! What the runtime adds to each operator, inside a region and outside.
//!
//! `cargo bench --workspace --bench operators`, with `--profile dev` for a debug build.
//!
//! The first region installs hooks for the whole process. So the cost outside regions is measured
//! between two processes, which take turns step by step, since the machine's speed drifts.

use std::env;
use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use tch::nn::{ModuleT, OptimizerConfig, Sgd, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::checkpoint;
use tch_checkpoint_bench::transformer::Block;

const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);
const ROUNDS: usize = 100;
/// Where a process's heap happens to lie changes its speed by a percent or two.
const PAIRS_OF_PROCESSES: usize = 7;
const REGIONS: usize = 50;
const OPERATORS_IN_A_REGION: usize = 20;
const WITH_HOOKS: &str = "--with-hooks";
const WITHOUT_HOOKS: &str = "--without-hooks";

fn main() -> Result<()> {
    tch::set_num_threads(1);
    match env::args().nth(1).as_deref() {
        Some(WITH_HOOKS) => return serve_steps(true),
        Some(WITHOUT_HOOKS) => return serve_steps(false),
        _ => {}
    }
    let each = microseconds_in_a_region();
    println!("In a region, an operator's recording and replay add {each:.1} µs");

    let mut ratios = Vec::new();
    for _ in 0..PAIRS_OF_PROCESSES {
        let (mut plain, mut hooked) = (Trainer::start(WITHOUT_HOOKS)?, Trainer::start(WITH_HOOKS)?);
        for _ in 0..ROUNDS {
            ratios.push(hooked.step()? / plain.step()?);
        }
        plain.stop()?;
        hooked.stop()?;
    }
    let ratio = median(ratios);
    println!("Outside the regions, a small transformer's step takes {ratio:.3} of its time");
    Ok(())
}

fn seconds(step: impl FnOnce()) -> f64 {
    let start = Instant::now();
    step();
    start.elapsed().as_secs_f64()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn microseconds_in_a_region() -> f64 {
    let leaf = Tensor::ones([16], FLOAT).set_requires_grad(true);
    let layer = |x: Tensor| (0..OPERATORS_IN_A_REGION).fold(x, |x, _| x.sin());
    let step = |layer: &dyn Fn(Tensor) -> Tensor| {
        let output = (0..REGIONS).fold(&leaf * 1.0, |x, _| layer(x));
        output.sum(None).backward();
    };
    let mut added = Vec::new();
    for _ in 0..ROUNDS {
        let checkpointed = seconds(|| step(&|x| checkpoint(|| layer(x))));
        added.push(checkpointed - seconds(|| step(&layer)));
    }
    1e6 * median(added) / (REGIONS * OPERATORS_IN_A_REGION) as f64
}

/// A child process in [`serve_steps`].
struct Trainer {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Trainer {
    fn start(flag: &str) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(flag).stdin(Stdio::piped());
        let mut process = command.stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(process.stdout.take().context("no output")?);
        Ok(Self { process, replies })
    }

    fn step(&mut self) -> Result<f64> {
        writeln!(self.process.stdin.as_mut().context("no input")?)?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        Ok(reply.trim().parse()?)
    }

    /// Waiting closes its input, at which it ends.
    fn stop(mut self) -> Result<()> {
        self.process.wait()?;
        Ok(())
    }
}

/// For each line of input, trains a plain step with no region and prints its seconds.
fn serve_steps(has_hooks: bool) -> Result<()> {
    let variables = VarStore::new(Device::Cpu);
    let blocks = Vec::from_iter((0..24).map(|it| Block::new(&(variables.root() / it), 32, 4)));
    let mut optimizer = Sgd::default().build(&variables, 1e-6)?;
    let input = Tensor::randn([2, 16, 32], FLOAT);
    if has_hooks {
        let output = checkpoint(|| blocks[0].forward_t(&input, true));
        optimizer.backward_step(&output.mean(None));
    }
    let mut train = || {
        let mut hidden = input.copy();
        for block in &blocks {
            hidden = block.forward_t(&hidden, true);
        }
        optimizer.backward_step(&hidden.mean(None));
    };
    for line in stdin().lines() {
        line?;
        println!("{}", seconds(&mut train));
    }
    Ok(())
}
