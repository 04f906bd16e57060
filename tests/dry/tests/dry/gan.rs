//! A GAN, whose generator's graph is alive while the discriminator has its backward and its step.

use tch::nn::{AdamW, ModuleT, Optimizer, OptimizerConfig, VarStore};
use tch::{Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, Peak, Policy, checkpoint, last_step};
use tch_checkpoint_bench::transformer::Block;
use tch_checkpoint_dry_cuda::set_capacity;

use crate::support::{GIB, GPU, on_dry_cuda};

const WIDTH: i64 = 768;

struct Player {
    blocks: Vec<Block>,
    optimizer: Optimizer,
}

#[checkpoint]
impl Player {
    fn new() -> Self {
        let variables = VarStore::new(GPU);
        let block = |index| Block::new(&(variables.root() / index), WIDTH, 12);
        Self {
            blocks: Vec::from_iter((0..8).map(block)),
            optimizer: AdamW::default().build(&variables, 1e-5).unwrap(),
        }
    }

    fn forward(&self, mut hidden: Tensor) -> Tensor {
        for block in &self.blocks {
            hidden = block.forward_t(&hidden, true);
        }
        hidden
    }
}

/// Trains a few rounds, and returns the most that the last one added to the device.
fn train(peak: Peak) -> usize {
    Config::new(Policy::new().peak(peak)).install().unwrap();
    let [mut generator, mut discriminator] = [(); 2].map(|()| Player::new());
    let mut added = 0;
    for _ in 0..4 {
        let noise = Tensor::randn([16, 1024, WIDTH], (Kind::Float, GPU));
        let meter = Meter::start(GPU);
        let fake = generator.forward(noise);
        let loss = discriminator.forward(fake.detach()).mean(Kind::Float);
        discriminator.optimizer.backward_step(&loss);
        assert_eq!(last_step().warnings, [""; 0]);
        let loss = discriminator.forward(fake).mean(Kind::Float);
        generator.optimizer.backward_step(&loss);
        assert_eq!(last_step().warnings, [""; 0]);
        added = meter.peak();
    }
    added
}

#[test]
fn it_fits_under_auto() {
    on_dry_cuda(|| {
        set_capacity(12 * GIB);
        assert!(train(Peak::Auto) > 6 * GIB);
    });
}

#[test]
fn a_size_bounds_both_graphs_together() {
    on_dry_cuda(|| {
        let added = train(Peak::Bytes(8 << 30));
        assert!((7 * GIB..=8 * GIB).contains(&added), "{added}");
    });
}
