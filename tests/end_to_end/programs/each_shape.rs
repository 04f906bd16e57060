//! Trains each shape of site: plain, as the rewriter wrapped it, and under the attribute.

mod attributes;
mod calls;
mod layers;
mod plain;

use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};
use tch_checkpoint_examples::step::Step;

macro_rules! step {
    ($module:ident, $index:expr) => {{
        tch::manual_seed(0);
        let variables = VarStore::new(Device::Cpu);
        let mut model = $module::Model::new(&variables.root());
        let input = variables
            .root()
            .randn_standard("input", &[64, layers::WIDTH]);
        let (_, forward) = $module::SHAPES[$index];
        let loss = || Tensor::sum(&forward(&mut model, &input), Kind::Float);
        Step::run(&variables, 1, loss)
    }};
}

fn main() {
    for (index, (name, _)) in plain::SHAPES.iter().enumerate() {
        let plain = step!(plain, index);
        let wrapped = [step!(calls, index), step!(attributes, index)];
        println!(
            "{name}: holds {} of {} bytes",
            wrapped[0].cost.held, plain.cost.held
        );
        assert_eq!(wrapped[0].cost.held, wrapped[1].cost.held, "{name}");
        for step in wrapped {
            assert_eq!(plain.outcome.difference(&step.outcome), None, "{name}");
            assert!(5 * step.cost.held < 3 * plain.cost.held, "{name}");
        }
    }
}
