//! Trains the rewritten model with checkpointing off and on, and compares the two.

mod model;

use tch::nn::{Adam, OptimizerConfig, VarStore};
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::Mode;

use crate::model::{Model, WIDTH};

const LAYERS: usize = 4;
const STEPS: usize = 20;

/// The loss of each step.
fn train(mode: Mode) -> Vec<f64> {
    tch_checkpoint::set_mode(mode);
    tch::manual_seed(0);
    let variables = VarStore::new(Device::Cpu);
    let model = Model::new(&variables.root(), LAYERS);
    let mut optimizer = Adam::default().build(&variables, 1e-2).unwrap();
    let input = Tensor::randn([64, WIDTH], (Kind::Float, Device::Cpu));
    let step = |_| {
        let loss = model
            .forward_t(&input, true)
            .mse_loss(&input.sin(), Reduction::Mean);
        optimizer.backward_step(&loss);
        loss.double_value(&[])
    };
    (0..STEPS).map(step).collect()
}

fn main() {
    let (plain, losses) = (train(Mode::Off), train(Mode::On));
    assert_eq!(losses, plain);
    let (first, last) = (losses[0], losses[STEPS - 1]);
    assert!(last < first / 2.0, "the loss went from {first} to {last}");

    let site = &tch_checkpoint::last_step().sites[0];
    let (held, saved) = (site.held_bytes, site.saved_bytes);
    assert_eq!(site.regions, LAYERS);
    assert!(4 * held < saved, "{held} of {saved} bytes are held");
    println!(
        "The loss fell from {first:.3} to {last:.3} as in the plain run, holding {held} of {saved} bytes"
    );
}
