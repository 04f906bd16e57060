//! A transformer with low-rank adapters on its attention.

use tch::Tensor;
use tch::nn::{Init, LayerNorm, Linear, Module, ModuleT, Path};
use tch_checkpoint::checkpoint;
use tch_checkpoint_examples::transformer::{DROPOUT, FeedForward, attend, layer_norm, linear};

/// Part of the name of each variable that is trained.
pub(crate) const ADAPTER: &str = "adapter";

const RANK: i64 = 8;
const HEADS: i64 = 4;

pub(crate) struct Transformer {
    blocks: Vec<Block>,
}

impl Transformer {
    pub(crate) fn new(path: &Path, layers: i64, width: i64) -> Self {
        let blocks = (0..layers).map(|index| Block::new(&(path / index), width));
        Self {
            blocks: blocks.collect(),
        }
    }

    #[checkpoint]
    pub(crate) fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        let mut hidden = input.shallow_clone();
        for block in &self.blocks {
            hidden = block.forward_t(&hidden, train);
        }
        hidden
    }
}

struct Block {
    input_norm: LayerNorm,
    self_attention: Attention,
    post_attention_norm: LayerNorm,
    feed_forward: FeedForward,
}

impl Block {
    fn new(path: &Path, width: i64) -> Self {
        let projection = |name| Adapted::new(&(path / name), width);
        Self {
            input_norm: layer_norm(path / "input_norm", width),
            self_attention: Attention {
                query_key_value: ["query", "key", "value"].map(projection),
                output: projection("output"),
            },
            post_attention_norm: layer_norm(path / "post_attention_norm", width),
            feed_forward: FeedForward::new(&(path / "feed_forward"), width),
        }
    }

    // `--swap-attention` sets rules for sites of these names.
    #[checkpoint(modules = ["input_norm", "self_attention", "post_attention_norm"])]
    fn forward_t(&self, hidden: &Tensor, train: bool) -> Tensor {
        let normed = self.input_norm.forward(hidden);
        let hidden = hidden + self.self_attention.forward_t(&normed, train);
        let normed = self.post_attention_norm.forward(&hidden);
        hidden + self.feed_forward.forward_t(&normed, train)
    }
}

struct Attention {
    query_key_value: [Adapted; 3],
    output: Adapted,
}

impl Attention {
    fn forward_t(&self, hidden: &Tensor, train: bool) -> Tensor {
        let projections = self.query_key_value.each_ref();
        let inputs = projections.map(|projection| hidden.apply(projection));
        attend(inputs.each_ref(), HEADS, None, DROPOUT, train).apply(&self.output)
    }
}

/// A linear layer plus a correction of low rank, which starts at zero.
#[derive(Debug)]
struct Adapted {
    base: Linear,
    down: Tensor,
    up: Tensor,
}

impl Adapted {
    fn new(path: &Path, width: i64) -> Self {
        let adapter = path / ADAPTER;
        Self {
            base: linear(path / "base", width, width),
            down: adapter.randn("down", &[width, RANK], 0.0, 1.0 / RANK as f64),
            up: adapter.var("up", &[RANK, width], Init::Const(0.0)),
        }
    }
}

impl Module for Adapted {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.apply(&self.base) + input.matmul(&self.down).matmul(&self.up)
    }
}
