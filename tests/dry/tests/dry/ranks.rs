//! One rank of eight, with Llama-3-70B's shape in bf16, on 8,192 tokens. The others are not there.

use tch::nn::{self, Module};
use tch::{Kind, TchError, Tensor};
use tch_checkpoint::{
    Config, Policy, TensorParallelGroup, checkpoint, foreign_write, replicated_write,
    set_tensor_parallel_group,
};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_bench::llama::{Block, Design, Norm, Rotation, Weights};
use tch_checkpoint_cuda_check::switches::Attention;

use crate::support::{GIB, GPU, leaf, on_dry_cuda};

const RANKS: i64 = 8;
const LAYERS: usize = 80;
const TOKENS: i64 = 8192;
const WIDTH: i64 = 8192;
const HEAD_WIDTH: i64 = 128;
const OWN_VOCABULARY: i64 = 128_256 / RANKS;
const OWN_BLOCK: Design = Design {
    width: WIDTH,
    inner_width: 28_672 / RANKS,
    head_width: HEAD_WIDTH,
    heads: 64 / RANKS,
    key_value_heads: 8 / RANKS,
    norm: Norm::InFloat,
    rotation: Rotation::AfterAllProjections,
};

/// No kernel runs, so there is no value to send.
struct OneOfEight;

impl TensorParallelGroup for OneOfEight {
    fn rank(&self) -> usize {
        3
    }

    fn size(&self) -> usize {
        RANKS as usize
    }

    fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> Result<(), TchError> {
        assert!(whole.device() == GPU && shard.device() == GPU);
        assert_eq!(whole.numel(), self.size() * shard.numel());
        assert!(
            std::thread::current().name().is_some(),
            "on autograd's thread"
        );
        Ok(())
    }
}

/// What follows an all-reduce in place.
type AfterAllReduce = fn(&Tensor);

/// Makes this rank's part of each weight.
struct Shards {
    reduced: AfterAllReduce,
}

impl Weights for Shards {
    fn norm(&self, _name: &str, width: i64) -> Tensor {
        weight(&[width])
    }

    fn linear(&self, name: &str, inputs: i64, outputs: i64) -> Box<dyn Module> {
        let shard = weight(&[inputs, outputs]);
        // These two layers give each rank a partial sum, which an all-reduce completes.
        let is_reduced = name == "output" || name == "down";
        let reduced = self.reduced;
        Box::new(nn::func(move |input| {
            let output = input.matmul(&shard);
            if is_reduced {
                reduced(&output);
            }
            output
        }))
    }
}

#[checkpoint]
fn layers(blocks: &[Block], mut hidden: Tensor) -> Tensor {
    for block in blocks {
        hidden = block.forward(&hidden);
    }
    hidden
}

fn weight(shape: &[i64]) -> Tensor {
    leaf(shape, Kind::BFloat16)
}

#[test]
fn one_rank_of_eight_holds_an_eighth() {
    on_dry_cuda(|| {
        Attention::Flash.choose();
        set_tensor_parallel_group(OneOfEight);
        let [cos, sin] = [(); 2].map(|()| weight(&[TOKENS, HEAD_WIDTH]).detach());
        let [embeddings, head] = [(); 2].map(|()| weight(&[OWN_VOCABULARY, WIDTH]));
        let (last_norm, ids) = (
            weight(&[WIDTH]),
            Tensor::zeros([1, TOKENS], (Kind::Int64, GPU)),
        );

        let figures = |distributes, reduced: AfterAllReduce| {
            let block = |_| Block::new(OWN_BLOCK, &Shards { reduced }, &cos, &sin);
            let blocks = Vec::from_iter((0..LAYERS).map(block));
            let loss = || {
                let hidden = Tensor::embedding(&embeddings, &ids, -1, false, false);
                let hidden = OWN_BLOCK.norm.apply(&layers(&blocks, hidden), &last_norm);
                let logits = hidden.matmul(&head.tr()).to_kind(Kind::Float);
                logits.flatten(0, 1).cross_entropy_for_logits(&ids.view(-1))
            };
            let config = Config::new(Policy::new().distribute_saved_activations(distributes));
            let figures = config.scope(|| Figures::of_training(GPU, loss)).unwrap();
            let held = tch_checkpoint::last_step().sites[0].held_bytes;
            let [in_gib, peak] = [held, figures.peak].map(|bytes| bytes as f64 / GIB as f64);
            let waits = figures.log.waits.len();
            println!("the layers hold {in_gib:.2} GiB, the peak is {peak:.2} GiB, {waits} waits");
            (held, figures)
        };
        let (whole_held, whole) = figures(false, |it| foreign_write(&[it]));
        let (inputs_held, inputs) = figures(true, |it| foreign_write(&[it]));
        let (split_held, split) = figures(true, |it| replicated_write(&[it]).unwrap());

        // Each layer holds its input and its attention's all-reduce.
        let one = LAYERS * (TOKENS * WIDTH * 2) as usize;
        assert_eq!(
            [whole_held, inputs_held, split_held],
            [2 * one, one + one / 8, one / 4]
        );
        assert!(inputs.peak + one / 2 < whole.peak && 4 * split.peak < whole.peak);
        assert_eq!(split.log.operations.products, whole.log.operations.products);
    });
}
