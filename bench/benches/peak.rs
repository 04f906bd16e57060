//! What `peak` costs on models with one region, and what the process takes from the system.
//!
//! `cargo bench --workspace --bench peak -- [NAME]`

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tch::nn::{ModuleT, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Config, Peak, Policy, checkpoint, checkpoint_with};
use tch_checkpoint_bench::transformer::Block;
use tch_checkpoint_bench::whole::{CASES, Case};
use tch_checkpoint_examples::step::{Cost, mebibytes};

const ROUNDS: usize = 7;
const CHILD: &str = "--one-process";
const IMAGES_CHILD: &str = "--images-process";

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).filter(|it| it != "--bench").collect();
    if arguments.iter().any(|argument| argument == CHILD) {
        return one_process();
    }
    if arguments.iter().any(|argument| argument == IMAGES_CHILD) {
        return images_process();
    }
    let is_wanted = |name: &str| arguments.iter().all(|part| name.contains(part));
    println!("| Model | Plain peak, MiB | `peak` | Measured | Time | Target | No option | Time |");
    for case in CASES.iter().filter(|case| is_wanted(case.name)) {
        one_region(case)?;
    }
    if is_wanted("planning") {
        planning();
    }
    if is_wanted("process") {
        let variants = [
            ("Plain", "off"),
            ("Every layer, without the pool", "no_pool"),
            ("Every layer", "on"),
        ];
        println!("\n| 24 transformer layers | Process peak, MiB | Time |");
        compare_processes(CHILD, &variants)?;
    }
    if is_wanted("outside") {
        let variants = [("Plain", "off"), ("After a checkpointed step", "on")];
        println!("\n| Images of varying sizes | Resident at the end, MiB | Time |");
        compare_processes(IMAGES_CHILD, &variants)?;
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// What the rounds have measured of one checkpointed variant.
#[derive(Default)]
struct Samples {
    highest_peak: usize,
    /// Each round's time, relative to the plain step of that round.
    relative_times: Vec<f64>,
}

impl Samples {
    fn add(&mut self, cost: Cost, plain: Cost) {
        self.highest_peak = self.highest_peak.max(cost.peak);
        self.relative_times
            .push(cost.time.div_duration_f64(plain.time));
    }

    /// The table's cells for the peak and the time. The time leaves out the first round, in which
    /// a site is checked in full.
    fn cells(&self, plain_peak: usize) -> String {
        let percent = 100.0 * self.highest_peak as f64 / plain_peak as f64;
        let time = median(self.relative_times[1..].to_vec());
        format!("{percent:.1}% | {time:.2}")
    }
}

/// Each round times the three variants in turn, each with a model of its own.
fn one_region(case: &Case) -> Result<()> {
    let (plain_variables, plain_loss) = case.build()?;
    let (bounded_variables, bounded_loss) = case.build()?;
    let (unbounded_variables, unbounded_loss) = case.build()?;
    let plain_step = || Cost::of_training(&plain_variables, &plain_loss).1;
    let plain_peak = plain_step().peak;
    let policy = Policy::new().peak(Peak::Bytes((plain_peak * case.percent / 100) as u64));

    let mut bounded = Samples::default();
    let mut unbounded = Samples::default();
    for _ in 0..=ROUNDS {
        let (_, bounded_cost) = Cost::of_training(&bounded_variables, || {
            checkpoint_with(&policy, &bounded_loss)
        });
        let plain_cost = plain_step();
        let (_, unbounded_cost) =
            Cost::of_training(&unbounded_variables, || checkpoint(&unbounded_loss));
        bounded.add(bounded_cost, plain_cost);
        unbounded.add(unbounded_cost, plain_cost);
    }
    println!(
        "| {} | {:.0} | {}% | {} | {} | {} |",
        case.name,
        mebibytes(plain_peak),
        case.percent,
        bounded.cells(plain_peak),
        case.most_time,
        unbounded.cells(plain_peak)
    );
    Ok(())
}

/// A `peak` plans as forward runs, so its planning is what it adds to a recorded forward.
fn planning() {
    const OPERATORS: usize = 100_000;
    let input = Tensor::ones([16], (Kind::Float, Device::Cpu)).set_requires_grad(true);
    let forward = |policy: &Policy| {
        let start = Instant::now();
        let output = checkpoint_with(policy, || (0..OPERATORS).fold(&input * 1.0, |x, _| x.sin()));
        let time = start.elapsed().as_secs_f64();
        output.sum(None).backward();
        time
    };
    // A twentieth of what the plain run saves.
    let bounded = Policy::new().peak(Peak::Bytes(OPERATORS as u64 * 64 / 20));
    let rounds = (0..ROUNDS).map(|_| forward(&bounded) - forward(&Policy::new()));
    let seconds = median(rounds.collect());
    println!("\nPlanning {OPERATORS} operators: {seconds:.2} s");
}

/// Runs a child in turn under each value of `TCH_CHECKPOINT`, of which the first is the baseline.
fn compare_processes(child: &str, variants: &[(&str, &str)]) -> Result<()> {
    let mut sizes = vec![Vec::new(); variants.len()];
    let mut times = vec![Vec::new(); variants.len()];
    for _ in 0..3 {
        for (index, (_, switch)) in variants.iter().enumerate() {
            let mut command = Command::new(env::current_exe()?);
            let output = command.arg(child).env("TCH_CHECKPOINT", switch).output()?;
            ensure!(output.status.success(), "the process for `{switch}` failed");
            let (size, time): (f64, f64) = serde_json::from_slice(&output.stdout)?;
            sizes[index].push(size);
            times[index].push(time);
        }
    }
    let baseline = median(times[0].clone());
    for (((name, _), sizes), times) in variants.iter().zip(sizes).zip(times) {
        let (size, time) = (median(sizes), median(times) / baseline);
        println!("| {name} | {size:.0} | {time:.2} |");
    }
    Ok(())
}

/// After one step of one region, normalises images outside any. Prints the resident size at the
/// end, and the images' time.
fn images_process() -> Result<()> {
    const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);
    let input = Tensor::randn([4096, 4096], FLOAT).set_requires_grad(true);
    checkpoint(|| input.sin().cos()).sum(None).backward();
    drop(input);

    let start = Instant::now();
    for index in 0..1000 {
        // The sides are between 200 and 1,000, and no size comes twice.
        let (height, width) = (200 + index * 337 % 800, 200 + index * 571 % 799);
        let pixels = Tensor::ones([3, height, width], (Kind::Uint8, Device::Cpu));
        drop((pixels.to_kind(Kind::Float) / 255.0 - 0.45) / 0.22);
    }
    let time = start.elapsed().as_secs_f64();
    println!("[{}, {time}]", resident_mebibytes("VmRSS:")?);
    Ok(())
}

/// Prints what four steps add to the resident size, and the time of the fastest.
fn one_process() -> Result<()> {
    let variables = VarStore::new(Device::Cpu);
    let layers =
        Vec::from_iter((0..24).map(|index| Block::new(&(variables.root() / index), 256, 4)));
    let input = Tensor::randn([8, 256, 256], (Kind::Float, Device::Cpu));
    let step = |input: &Tensor| {
        let forward = || {
            let mut hidden = input.shallow_clone();
            for layer in &layers {
                hidden = checkpoint(|| layer.forward_t(&hidden, true));
            }
            hidden.mean(None)
        };
        Cost::of_training(&variables, forward).1.time
    };
    // This allocates the gradients, and loads the kernels' code.
    Config::off().scope(|| step(&input.narrow(0, 0, 1).narrow(1, 0, 8)))?;
    let before = resident_mebibytes("VmRSS:")?;
    let time = (0..4).map(|_| step(&input)).min().unwrap_or(Duration::ZERO);
    println!(
        "[{}, {}]",
        resident_mebibytes("VmHWM:")? - before,
        time.as_secs_f64()
    );
    Ok(())
}

fn resident_mebibytes(name: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    let kibibytes = line.context("no resident size")?.trim_end_matches("kB");
    Ok(kibibytes.trim().parse::<f64>()? / 1024.0)
}
