//! Trains the models of two of tch's examples, as published and as rewritten.

#![allow(dead_code)]

mod cifar;
mod gan;
mod plain_cifar;
mod plain_gan;

use tch::nn::{ModuleT, OptimizerConfig, Path, Sgd, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint_examples::step::Step;

fn train<M: ModuleT>(new: impl Fn(&Path) -> M, side: i64) -> [Step; 2] {
    tch::manual_seed(0);
    let variables = VarStore::new(Device::Cpu);
    let model = new(&variables.root());
    let mut optimizer = Sgd::default().build(&variables, 1e-3).unwrap();
    let images = Tensor::randn([32, 3, side, side], (Kind::Float, Device::Cpu));
    [0, 1].map(|seed| {
        let loss = || model.forward_t(&images, true).square().mean(None);
        let step = Step::run(&variables, seed, loss);
        optimizer.step();
        step
    })
}

fn compare(plain: [Step; 2], rewritten: [Step; 2]) {
    for (plain, rewritten) in plain.iter().zip(&rewritten) {
        println!("{:?} against {:?}", rewritten.cost, plain.cost);
        assert_eq!(plain.outcome.difference(&rewritten.outcome), None);
        assert!(10 * rewritten.cost.peak < 9 * plain.cost.peak);
    }
}

fn main() {
    compare(
        train(plain_cifar::fast_resnet, 32),
        train(cifar::fast_resnet, 32),
    );
    compare(
        train(|path| plain_gan::discriminator(path.clone()), 64),
        train(|path| gan::discriminator(path.clone()), 64),
    );
}
