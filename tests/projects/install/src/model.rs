//! A model that knows nothing of checkpointing.

use tch::Tensor;
use tch::nn::{self, Module, ModuleT};

pub const WIDTH: i64 = 32;

#[derive(Debug)]
struct Block {
    up: nn::Linear,
    down: nn::Linear,
}

impl ModuleT for Block {
    fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        let wide = self.up.forward(input).gelu("none").dropout(0.1, train);
        input + self.down.forward(&wide)
    }
}

pub struct Model {
    layers: Vec<Block>,
}

impl Model {
    pub fn new(path: &nn::Path, layers: usize) -> Self {
        let block = |index| Block {
            up: nn::linear(path / index / "up", WIDTH, 4 * WIDTH, Default::default()),
            down: nn::linear(path / index / "down", 4 * WIDTH, WIDTH, Default::default()),
        };
        let layers = (0..layers).map(block).collect();
        Self { layers }
    }

    pub fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        let mut hidden = input.shallow_clone();
        for layer in &self.layers {
            hidden = layer.forward_t(&hidden, train);
        }
        hidden
    }
}
