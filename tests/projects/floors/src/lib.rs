//! Makes the macros run, with the oldest syn and proc-macro2 that they admit.

use tch::Tensor;
use tch::nn::{Linear, Module};

pub struct Model {
    pub layers: Vec<Linear>,
}

impl Model {
    #[tch_checkpoint::checkpoint(budget = "1.5GiB")]
    pub fn forward(&self, input: &Tensor) -> Tensor {
        let mut hidden = input.shallow_clone();
        for layer in &self.layers {
            hidden = layer.forward(&hidden);
        }
        hidden
    }
}
