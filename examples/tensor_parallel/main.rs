//! A transformer that is split over processes, each of which holds a share of the saved activations.

mod model;

use std::env;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use tch::nn::{OptimizerConfig, Sgd, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{
    Config, Policy, ProcessGroup, TensorParallelGroup, set_tensor_parallel_group,
};
use tch_checkpoint_examples::step::{Step, mebibytes};
use tch_checkpoint_examples::synthetic::wave_loss;

use model::{HEADS, Transformer, WIDTH};

const STEPS: i64 = 2;
const TIMEOUT: Duration = Duration::from_secs(120);

/// Trains a tensor-parallel transformer plain, checkpointed, and with its saved activations split.
#[derive(Parser)]
struct Arguments {
    /// How many local processes to start, unless torchrun has started this one
    #[arg(long, default_value_t = 2)]
    ranks: usize,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match env::var_os("RANK") {
        Some(_) => train(),
        None => launch(arguments.ranks),
    }
}

/// Does what `torchrun` would, on the loopback address.
fn launch(size: usize) -> Result<()> {
    check_size(size)?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let start = |rank: usize| {
        let mut command = Command::new(env::current_exe()?);
        command.env("MASTER_ADDR", address.ip().to_string());
        command.env("MASTER_PORT", address.port().to_string());
        command.envs(["RANK", "LOCAL_RANK"].map(|name| (name, rank.to_string())));
        command.env("WORLD_SIZE", size.to_string());
        command.env("OMP_NUM_THREADS", "1").spawn()
    };
    let ranks: Vec<_> = (0..size).map(start).collect();
    let statuses: Vec<_> = ranks.into_iter().map(|rank| rank?.wait()).collect();
    for (rank, status) in statuses.into_iter().enumerate() {
        ensure!(status?.success(), "rank {rank} failed");
    }
    Ok(())
}

fn check_size(size: usize) -> Result<()> {
    let divides = (HEADS as usize).is_multiple_of(size);
    ensure!(
        divides,
        "{size} ranks cannot share {HEADS} heads; use 1, 2, 3, 4, 6 or 12"
    );
    Ok(())
}

#[cfg(not(feature = "nccl"))]
fn join() -> Result<(ProcessGroup, Device)> {
    Ok((ProcessGroup::gloo(TIMEOUT)?, Device::Cpu))
}

#[cfg(feature = "nccl")]
fn join() -> Result<(ProcessGroup, Device)> {
    let device = Device::Cuda(env::var("LOCAL_RANK")?.parse()?);
    Ok((ProcessGroup::nccl(TIMEOUT)?, device))
}

fn train() -> Result<()> {
    let (group, device) = join()?;
    check_size(group.size())?;
    set_tensor_parallel_group(group.clone());

    // The ranks have weights of their own, and the same batch.
    tch::manual_seed(1 + group.rank() as i64);
    let variables = VarStore::new(device);
    let model = Transformer::new(&variables.root(), &group);
    let mut optimizer = Sgd::default().build(&variables, 1e-3)?;
    let loss = || {
        let batch = Tensor::randn([4, 64, WIDTH], (Kind::Float, device));
        wave_loss(&model.forward(batch).expect("all ranks answer"))
    };

    let split = Policy::new().distribute_saved_activations(true);
    let runs = [
        ("plain", Config::off()),
        ("checkpointed", Config::new(Policy::new())),
        ("distributed", Config::new(split)),
    ];
    let mut steps = Vec::new();
    for seed in 0..STEPS {
        steps.clear();
        for (name, config) in &runs {
            let step = config.scope(|| Step::run(&variables, seed, loss))?;
            let plain: &Step = steps.first().unwrap_or(&step);
            if let Some(value) = plain.outcome.difference(&step.outcome) {
                bail!("gradients are NOT identical: {value} differs in the {name} run");
            }
            steps.push(step);
        }
        optimizer.step();
    }

    // No rank gets past this unless all have come to it.
    group.all_reduce(&mut Tensor::zeros(1, (Kind::Float, device)))?;
    if group.rank() == 0 {
        println!("Rank 0 of {}          held  activation peak", group.size());
        for ((name, _), Step { cost, .. }) in runs.iter().zip(&steps) {
            let [held, peak] = [cost.held, cost.peak].map(mebibytes);
            println!("{name:12}  {held:7.1} MiB  {peak:11.1} MiB");
        }
        println!("\nGradients are identical, bit for bit, in every step and on every rank.");
    }
    Ok(())
}
