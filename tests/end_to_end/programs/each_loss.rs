//! Trains each form of loss: plain, as the rewriter wrapped it, and under the attribute.

#![allow(dead_code)]

mod attributes;
mod calls;
mod plain;

use tch::Tensor;
use tch::nn::VarStore;
use tch::{Device, kind};
use tch_checkpoint_examples::step::Step;

/// With the fixture's classes, these make logits that are large enough to run in chunks.
const ROWS: i64 = 4096;

macro_rules! step {
    ($module:ident, $index:expr) => {{
        tch::manual_seed(0);
        let variables = VarStore::new(Device::Cpu);
        let model = $module::Model::new(&variables.root());
        let input = variables
            .root()
            .randn_standard("input", &[ROWS, plain::WIDTH]);
        let labels = Tensor::randint(plain::CLASSES, [ROWS], kind::INT64_CPU);
        let (_, loss) = $module::LOSSES[$index];
        Step::run(&variables, 1, || loss(&model, &input, &labels))
    }};
}

fn main() {
    for (index, (name, _)) in plain::LOSSES.iter().enumerate() {
        let plain = step!(plain, index);
        for step in [step!(calls, index), step!(attributes, index)] {
            println!("{name}: {} of {} bytes", step.cost.peak, plain.cost.peak);
            assert_eq!(plain.outcome.difference(&step.outcome), None, "{name}");
            assert!(10 * step.cost.peak < 9 * plain.cost.peak, "{name}");
        }
    }
}
