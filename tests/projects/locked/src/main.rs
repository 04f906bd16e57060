//! A small language model that knows nothing of checkpointing. It trains for a few steps, and
//! prints the bits of each loss and each gradient.

use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Tensor};

const LAYERS: usize = 4;
const STEPS: usize = 3;
const TOKENS: i64 = 256;
const VOCABULARY: i64 = 100;
const WIDTH: i64 = 32;

struct Block {
    up: nn::Linear,
    down: nn::Linear,
}

impl Block {
    fn forward(&self, input: &Tensor) -> Tensor {
        let wide = self.up.forward(input).gelu("none").dropout(0.1, true);
        input + self.down.forward(&wide)
    }
}

struct Model {
    embedding: nn::Embedding,
    layers: Vec<Block>,
    head: nn::Linear,
}

impl Model {
    fn new(path: &nn::Path) -> Self {
        let block = |index| Block {
            up: nn::linear(path / index / "up", WIDTH, 4 * WIDTH, Default::default()),
            down: nn::linear(path / index / "down", 4 * WIDTH, WIDTH, Default::default()),
        };
        Self {
            embedding: nn::embedding(path / "embedding", VOCABULARY, WIDTH, Default::default()),
            layers: (0..LAYERS).map(block).collect(),
            head: nn::linear(path / "head", WIDTH, VOCABULARY, Default::default()),
        }
    }

    fn forward(&self, tokens: &Tensor) -> Tensor {
        let mut hidden = self.embedding.forward(tokens);
        for layer in &self.layers {
            hidden = layer.forward(&hidden);
        }
        self.head.forward(&hidden)
    }
}

fn print_bits(tensor: &Tensor) {
    for number in Vec::<f32>::try_from(tensor.flatten(0, -1)).unwrap() {
        print!("{:08x}", number.to_bits());
    }
    println!();
}

fn main() {
    tch::manual_seed(0);
    let variables = nn::VarStore::new(Device::Cpu);
    let model = Model::new(&variables.root());
    let mut optimizer = nn::Adam::default().build(&variables, 1e-2).unwrap();
    for _ in 0..STEPS {
        let tokens = Tensor::randint(VOCABULARY, [TOKENS], (Kind::Int64, Device::Cpu));
        let logits = model.forward(&tokens);
        let loss = logits.cross_entropy_for_logits(&tokens.roll([-1], [0]));
        optimizer.backward_step(&loss);
        print_bits(&loss);
        for weight in variables.trainable_variables() {
            print_bits(&weight.grad());
        }
    }
}
