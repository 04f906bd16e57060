//! One rank of eight, with Llama-3-70B's shape in bf16, on 8,192 tokens. The others are not there.

use tch::{Kind, TchError, Tensor};
use tch_checkpoint::{
    Config, Policy, TensorParallelGroup, checkpoint, foreign_write, replicated_write,
    set_tensor_parallel_group,
};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_cuda_check::switches::Attention;

use crate::support::{GIB, GPU, leaf, on_dry_cuda};

const RANKS: i64 = 8;
const LAYERS: usize = 80;
const TOKENS: i64 = 8192;
const WIDTH: i64 = 8192;
const HEAD_WIDTH: i64 = 128;
const OWN_INNER: i64 = 28_672 / RANKS;
const OWN_VOCABULARY: i64 = 128_256 / RANKS;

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

struct Block {
    norms: [Tensor; 2],
    query_key_value: [Tensor; 3],
    output: Tensor,
    gate_up_down: [Tensor; 3],
}

impl Block {
    fn new() -> Self {
        let queries = WIDTH / RANKS;
        Self {
            norms: [(); 2].map(|()| weight(&[WIDTH])),
            query_key_value: [queries, HEAD_WIDTH, HEAD_WIDTH].map(|it| weight(&[WIDTH, it])),
            output: weight(&[queries, WIDTH]),
            gate_up_down: [[WIDTH, OWN_INNER], [WIDTH, OWN_INNER], [OWN_INNER, WIDTH]]
                .map(|it| weight(&it)),
        }
    }

    fn forward(
        &self,
        hidden: &Tensor,
        [cos, sin]: &[Tensor; 2],
        reduced: AfterAllReduce,
    ) -> Tensor {
        let all_reduce = |partial: Tensor| {
            reduced(&partial);
            partial
        };
        let rotate = |states: &Tensor| {
            let halves = states.chunk(2, -1);
            states * cos + Tensor::cat(&[&-&halves[1], &halves[0]], -1) * sin
        };
        let normed = rms_norm(hidden, &self.norms[0]);
        let heads = |it| {
            normed
                .matmul(it)
                .unflatten(-1, [-1, HEAD_WIDTH])
                .transpose(1, 2)
        };
        let [query, key, value] = self.query_key_value.each_ref().map(heads);
        let (query, key, mask) = (rotate(&query), rotate(&key), None::<Tensor>);
        let context =
            Tensor::scaled_dot_product_attention(&query, &key, &value, mask, 0.0, true, None, true);
        let hidden =
            hidden + all_reduce(context.transpose(1, 2).flatten(2, 3).matmul(&self.output));

        let (normed, [gate, up, down]) = (rms_norm(&hidden, &self.norms[1]), &self.gate_up_down);
        hidden + all_reduce((normed.matmul(gate).silu() * normed.matmul(up)).matmul(down))
    }
}

#[checkpoint]
fn layers(
    blocks: &[Block],
    mut hidden: Tensor,
    angles: &[Tensor; 2],
    reduced: AfterAllReduce,
) -> Tensor {
    for block in blocks {
        hidden = block.forward(&hidden, angles, reduced);
    }
    hidden
}

fn weight(shape: &[i64]) -> Tensor {
    leaf(shape, Kind::BFloat16)
}

fn rms_norm(hidden: &Tensor, weight: &Tensor) -> Tensor {
    let wide = hidden.to_kind(Kind::Float);
    let scale = (wide.square().mean_dim(-1, true, None) + 1e-5).rsqrt();
    weight * (wide * scale).to_kind(hidden.kind())
}

#[test]
fn one_rank_of_eight_holds_an_eighth() {
    on_dry_cuda(|| {
        Attention::Flash.choose();
        set_tensor_parallel_group(OneOfEight);
        let blocks = Vec::from_iter((0..LAYERS).map(|_| Block::new()));
        let angles = [(); 2].map(|()| weight(&[TOKENS, HEAD_WIDTH]).detach());
        let [embeddings, head] = [(); 2].map(|()| weight(&[OWN_VOCABULARY, WIDTH]));
        let (last_norm, ids) = (
            weight(&[WIDTH]),
            Tensor::zeros([1, TOKENS], (Kind::Int64, GPU)),
        );

        let figures = |distributes, reduced: AfterAllReduce| {
            let loss = || {
                let hidden = Tensor::embedding(&embeddings, &ids, -1, false, false);
                let hidden = rms_norm(&layers(&blocks, hidden, &angles, reduced), &last_norm);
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
