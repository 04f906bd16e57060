//! A pre-norm transformer block with dropout.

use tch::Tensor;
use tch::nn::{LayerNorm, ModuleT, Path};
use tch_checkpoint_examples::transformer::{FeedForward, SelfAttention, layer_norm};

/// Attention and then a feed-forward network, each around a residual connection.
#[derive(Debug)]
pub struct Block {
    input_norm: LayerNorm,
    self_attention: SelfAttention,
    post_attention_norm: LayerNorm,
    feed_forward: FeedForward,
}

impl Block {
    /// A block for `[batch, length, width]` states.
    pub fn new(path: &Path, width: i64, heads: i64) -> Self {
        Self {
            input_norm: layer_norm(path / "input_norm", width),
            self_attention: SelfAttention::new(&(path / "self_attention"), width, heads),
            post_attention_norm: layer_norm(path / "post_attention_norm", width),
            feed_forward: FeedForward::new(&(path / "feed_forward"), width),
        }
    }
}

impl ModuleT for Block {
    fn forward_t(&self, hidden: &Tensor, train: bool) -> Tensor {
        let normed = hidden.apply(&self.input_norm);
        let hidden = hidden + normed.apply_t(&self.self_attention, train);
        let normed = hidden.apply(&self.post_attention_norm);
        hidden + normed.apply_t(&self.feed_forward, train)
    }
}
