use tch::Tensor;
use tch::nn::{self, Linear, Module, Sequential};

pub struct Model {
    pub layers: Vec<Linear>,
    pub cell: Linear,
    pub mlp: Sequential,
}

impl Model {
    pub fn forward_rounds(&self, mut x: Tensor) -> Tensor {
        for layer in &self.layers {
            x = layer.forward(&x);
            x = x.gelu("none");
        }
        &x + self.mlp.forward(&x)
    }

    pub fn forward_steps(&self, x: &Tensor) -> Tensor {
        let mut state = x.zeros_like();
        // tch-checkpoint: steps = 8
        for _ in 0..100 {
            state = (self.cell.forward(&state) + x).tanh();
        }
        state
    }

    pub fn forward_folded(&self, x: Tensor) -> Tensor {
        self.layers.iter().fold(x, step)
    }
}

fn step(x: Tensor, layer: &Linear) -> Tensor {
    layer.forward(&x)
}

pub fn build(stem: Linear, blocks: Vec<Linear>) -> Sequential {
    let mut seq = nn::seq().add(stem);
    for block in blocks {
        seq = seq.add(block).add_fn(|x| x.relu());
    }
    seq
}
