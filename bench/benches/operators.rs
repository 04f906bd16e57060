//! What the runtime adds to each operator, inside a region and outside.
//!
//! `cargo bench --workspace --bench operators`, with `--profile dev` for a debug build.

use std::time::Instant;

use tch::nn::{ModuleT, OptimizerConfig, Sgd, VarStore};
use tch::{Device, Kind, TchError, Tensor};
use tch_checkpoint::checkpoint;
use tch_checkpoint_bench::transformer::Block;

const RUNS: usize = 300;
const REGIONS: usize = 50;
const OPERATORS_IN_A_REGION: usize = 20;

/// The least time, which a busy machine disturbs least.
fn seconds(mut step: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        step();
        start.elapsed().as_secs_f64()
    };
    (0..RUNS).map(time).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<(), TchError> {
    tch::set_num_threads(1);
    let variables = VarStore::new(Device::Cpu);
    let blocks = Vec::from_iter((0..24).map(|it| Block::new(&(variables.root() / it), 32, 4)));
    let mut optimizer = Sgd::default().build(&variables, 1e-6)?;
    let input = Tensor::randn([2, 16, 32], (Kind::Float, Device::Cpu));
    let mut train = || {
        let output = (blocks.iter()).fold(input.copy(), |x, block| block.forward_t(&x, true));
        optimizer.backward_step(&output.mean(None));
    };
    // The first region installs the hooks.
    let without_hooks = seconds(&mut train);

    let leaf = Tensor::ones([16], (Kind::Float, Device::Cpu)).set_requires_grad(true);
    let layer = |x: Tensor| (0..OPERATORS_IN_A_REGION).fold(x, |x, _| x.sin());
    let step = |layer: &dyn Fn(Tensor) -> Tensor| {
        let output = (0..REGIONS).fold(&leaf * 1.0, |x, _| layer(x));
        output.sum(None).backward();
    };
    let plain = seconds(|| step(&layer));
    let checkpointed = seconds(|| step(&|x| checkpoint(|| layer(x))));
    let each = 1e6 * (checkpointed - plain) / (REGIONS * OPERATORS_IN_A_REGION) as f64;
    println!("In a region, an operator's recording and replay add {each:.1} µs");

    let ratio = seconds(&mut train) / without_hooks;
    println!("Outside the regions, a small transformer's step takes {ratio:.3} of its time");
    Ok(())
}
