//! Trains a language model that is a closure: plain, after `--whole`, and with the head's edit.

#![allow(dead_code)]

mod edited;
mod plain;
mod whole;

use tch::nn::VarStore;
use tch::{Device, Tensor, kind};
use tch_checkpoint_examples::step::Step;

macro_rules! step {
    ($module:ident) => {{
        tch::manual_seed(0);
        let variables = VarStore::new(Device::Cpu);
        let model = $module::Model::new(&variables.root());
        let tokens = Tensor::randint(plain::CLASSES, [8, 256], kind::INT64_CPU);
        Step::run(&variables, 1, || model.loss(&tokens, &tokens.roll(1, 1)))
    }};
}

fn main() {
    let (plain, whole, edited) = (step!(plain), step!(whole), step!(edited));
    assert_eq!(plain.outcome.difference(&whole.outcome), None);
    assert!(4 * whole.cost.held < plain.cost.held, "{:?}", whole.cost);
    assert!((edited.loss - plain.loss).abs() < 1e-5 * plain.loss);
}
