//! Compares a training step of the rewritten `efficientnet.rs` beside this file with tch's own.

#[expect(dead_code, reason = "only the smallest network is built")]
mod efficientnet;

use tch::nn::{self, ModuleT, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint_examples::step::{Step, mebibytes};

const CLASSES: i64 = 10;

fn step(new: fn(&nn::Path) -> Box<dyn ModuleT>) -> Step {
    tch::manual_seed(0);
    let variables = VarStore::new(Device::Cpu);
    let network = new(&variables.root());
    let images = Tensor::randn([4, 3, 128, 128], (Kind::Float, Device::Cpu));
    let labels = Tensor::randint(CLASSES, [4], (Kind::Int64, Device::Cpu));
    let logits = || network.forward_t(&images, true);
    let step = Step::run(&variables, 1, || logits().cross_entropy_for_logits(&labels));

    let running_mean = &variables.variables()["features.1.0.block.0.1.running_mean"];
    let moved = running_mean.abs().max().double_value(&[]) > 0.0;
    assert!(moved, "the step must update BatchNorm's statistics");
    step
}

fn main() {
    let plain = step(|path| Box::new(tch::vision::efficientnet::b0(path, CLASSES)));
    let rewritten = step(|path| Box::new(efficientnet::b0(path, CLASSES)));

    assert_eq!(plain.outcome.difference(&rewritten.outcome), None);
    let [before, after] = [plain, rewritten].map(|step| mebibytes(step.cost.peak));
    println!("activation peak: {after:.1} of {before:.1} MiB");
    assert!(after < 0.5 * before);
}
