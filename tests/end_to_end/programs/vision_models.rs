//! Compiles the rewritten models of tch beside this file, and trains one that is built in loops.

#![allow(dead_code)]

mod convmixer;
mod densenet;
mod dinov2;
mod efficientnet;
mod mobilenet;
mod resnet;
mod vgg;

mod vision {
    pub(crate) use crate::efficientnet;
}

use tch::nn::ModuleT;
use tch::{Device, IndexOp, Kind, Tensor, nn};
use tch_checkpoint_examples::step::Step;

fn step(new: fn(&nn::Path) -> Box<dyn ModuleT>) -> Step {
    tch::manual_seed(0);
    let variables = nn::VarStore::new(Device::Cpu);
    let network = new(&variables.root());
    let images = Tensor::randn([4, 3, 64, 64], (Kind::Float, Device::Cpu));
    Step::run(&variables, 1, || {
        network.forward_t(&images, true).i(0).sum(Kind::Float)
    })
}

fn main() {
    let plain = step(|path| Box::new(tch::vision::mobilenet::v2(path, 10)));
    let rewritten = step(|path| Box::new(mobilenet::v2(path, 10)));
    println!(
        "MobileNet holds {} of {} bytes",
        rewritten.cost.held, plain.cost.held
    );
    // Variables are compared by name, so the names are unchanged too.
    assert_eq!(plain.outcome.difference(&rewritten.outcome), None);
    assert!(4 * rewritten.cost.held < plain.cost.held);
}
