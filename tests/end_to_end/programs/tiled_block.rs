//! Trains a block as it was and as `--tile-modules` left it, in fp64.

#![allow(dead_code)]

mod plain;
mod tiled;

use tch::nn::{ModuleT, Path, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Config, Policy};
use tch_checkpoint_examples::step::Cost;

fn step<M: ModuleT>(new: fn(&Path, i64, i64) -> M) -> (Tensor, usize) {
    tch::manual_seed(0);
    let mut variables = VarStore::new(Device::Cpu);
    let block = new(&variables.root(), 32, 1);
    variables.set_kind(Kind::Double);
    let input = Tensor::randn([64, 16, 32], (Kind::Double, Device::Cpu));
    let loss = || block.forward_t(&input, false).sin().sum(None);
    let (_, cost) = Cost::of_training(&variables, loss);
    let gradients = variables.trainable_variables().into_iter();
    let gradients = Vec::from_iter(gradients.map(|it| it.grad().flatten(0, -1)));
    (Tensor::cat(&gradients, 0), cost.peak)
}

fn main() {
    Config::new(Policy::new().tile(3)).install().unwrap();
    let (expected, plain_peak) = step(plain::Block::new);
    let (gradients, peak) = step(tiled::Block::new);
    println!("{peak} of {plain_peak} bytes");
    assert!(gradients.allclose(&expected, 1e-10, 1e-10, false));
    assert!(10 * peak < 8 * plain_peak);
    // The first tile has one row more, so the 16 rows are cut into 4, 3, 3, 3 and 3.
    assert_eq!(tch_checkpoint::last_step().sites[0].regions, 5);
}
