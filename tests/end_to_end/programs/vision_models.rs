//! Compiles the rewritten models of tch beside this file, and trains two that are built in loops.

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

fn step(new: fn(&nn::Path) -> Box<dyn ModuleT>, size: i64) -> Step {
    tch::manual_seed(0);
    let variables = nn::VarStore::new(Device::Cpu);
    let network = new(&variables.root());
    let images = Tensor::randn([4, 3, size, size], (Kind::Float, Device::Cpu));
    Step::run(&variables, 1, || {
        network.forward_t(&images, true).i(0).sum(Kind::Float)
    })
}

fn main() {
    let plain = step(|path| Box::new(tch::vision::mobilenet::v2(path, 10)), 64);
    let rewritten = step(|path| Box::new(mobilenet::v2(path, 10)), 64);
    println!(
        "MobileNet holds {} of {} bytes",
        rewritten.cost.held, plain.cost.held
    );
    // Variables are compared by name, so the names are unchanged too.
    assert_eq!(plain.outcome.difference(&rewritten.outcome), None);
    assert!(4 * rewritten.cost.held < plain.cost.held);

    let plain = step(
        |path| Box::new(tch::vision::resnet::resnet50(path, 10)),
        224,
    );
    let rewritten = step(|path| Box::new(resnet::resnet50(path, 10)), 224);
    println!(
        "ResNet-50 peaks at {} of {} bytes",
        rewritten.cost.peak, plain.cost.peak
    );
    assert_eq!(plain.outcome.difference(&rewritten.outcome), None);
    assert!(100 * rewritten.cost.peak <= 45 * plain.cost.peak);
}
