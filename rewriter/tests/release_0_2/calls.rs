use tch::Tensor;
use tch::nn::{self, Linear, Module, Sequential};

pub struct Model {
    pub layers: Vec<Linear>,
    pub cell: Linear,
    pub mlp: Sequential,
}

impl Model {
    pub fn forward_rounds(&self, mut x: Tensor) -> Tensor {
        for (turn, layer) in tch_checkpoint::layers!(
            &self.layers,
            peak = "6GiB",
            tile = 512,
            distribute_saved_activations = true
        ) {
            tch_checkpoint::round!(turn, layer);
            x = layer.forward(&x);
            x = x.gelu("none");
        }
        &x + tch_checkpoint::tile!(
            self.mlp.forward(&x),
            peak = "6GiB",
            tile = 512,
            distribute_saved_activations = true
        )
    }

    pub fn forward_steps(&self, x: &Tensor) -> Tensor {
        let mut state = x.zeros_like();
        // tch-checkpoint: steps = 8
        for (turn, _) in tch_checkpoint::layers!(
            0..100,
            name = "cell",
            peak = "6GiB",
            tile = 512,
            distribute_saved_activations = true
        ) {
            tch_checkpoint::round!(turn, self.cell, steps = 8);
            state = (self.cell.forward(&state) + x).tanh();
        }
        state
    }

    pub fn forward_folded(&self, x: Tensor) -> Tensor {
        tch_checkpoint::layers!(
            self.layers.iter(),
            peak = "6GiB",
            tile = 512,
            distribute_saved_activations = true
        )
        .fold(x, tch_checkpoint::each_round!(step))
    }
}

fn step(x: Tensor, layer: &Linear) -> Tensor {
    layer.forward(&x)
}

pub fn build(stem: Linear, blocks: Vec<Linear>) -> Sequential {
    let mut seq = tch_checkpoint::add_layers!(
        nn::seq().add(stem),
        name = "seq",
        peak = "6GiB",
        tile = 512,
        distribute_saved_activations = true
    );
    for (turn, block) in tch_checkpoint::layers!(
        blocks,
        name = "seq",
        peak = "6GiB",
        tile = 512,
        distribute_saved_activations = true
    ) {
        seq = tch_checkpoint::add_layers!(turn, seq.add(block).add_fn(|x| x.relu()));
    }
    seq
}
