//! The parts of a transformer block with dropout.

use tch::Tensor;
use tch::nn::{self, LayerNorm, Linear, ModuleT, Path};

/// The share of values that each dropout zeroes.
pub const DROPOUT: f64 = 0.1;

/// Multi-head self-attention with its projections.
#[derive(Debug)]
pub struct SelfAttention {
    query_key_value: Linear,
    output: Linear,
    heads: i64,
}

impl SelfAttention {
    /// `heads` must divide `width`.
    pub fn new(path: &Path, width: i64, heads: i64) -> Self {
        Self {
            query_key_value: linear(path / "query_key_value", width, 3 * width),
            output: linear(path / "output", width, width),
            heads,
        }
    }
}

impl ModuleT for SelfAttention {
    fn forward_t(&self, hidden: &Tensor, train: bool) -> Tensor {
        let parts = hidden.apply(&self.query_key_value).chunk(3, -1);
        let inputs = [&parts[0], &parts[1], &parts[2]];
        let context = attend(inputs, self.heads, None, DROPOUT, train);
        context.apply(&self.output).dropout(DROPOUT, train)
    }
}

/// Two linear layers, four times as wide between them.
#[derive(Debug)]
pub struct FeedForward {
    up: Linear,
    down: Linear,
}

impl FeedForward {
    /// A network for states of this width.
    pub fn new(path: &Path, width: i64) -> Self {
        Self {
            up: linear(path / "up", width, 4 * width),
            down: linear(path / "down", 4 * width, width),
        }
    }
}

impl ModuleT for FeedForward {
    fn forward_t(&self, hidden: &Tensor, train: bool) -> Tensor {
        let inner = hidden.apply(&self.up).gelu("none");
        inner.apply(&self.down).dropout(DROPOUT, train)
    }
}

/// Unfused attention of `[batch, length, width]` queries, keys and values. `bias` joins the scores.
pub fn attend(
    query_key_value: [&Tensor; 3],
    heads: i64,
    bias: Option<&Tensor>,
    dropout: f64,
    train: bool,
) -> Tensor {
    let [query, key, value] = query_key_value.map(|states| split_heads(states, heads));
    let head_width = query.size()[3] as f64;
    let mut scores = query.matmul(&key.transpose(-2, -1)) / head_width.sqrt();
    if let Some(bias) = bias {
        scores += bias;
    }
    let weights = scores.softmax(-1, None).dropout(dropout, train);
    merge_heads(&weights.matmul(&value))
}

/// From `[batch, length, width]` to `[batch, heads, length, width / heads]`.
pub fn split_heads(states: &Tensor, heads: i64) -> Tensor {
    states.unflatten(-1, [heads, -1]).transpose(1, 2)
}

/// Undoes [`split_heads`].
pub fn merge_heads(states: &Tensor) -> Tensor {
    states.transpose(1, 2).flatten(2, 3)
}

/// A linear layer with a bias.
pub fn linear(path: Path, inputs: i64, outputs: i64) -> Linear {
    nn::linear(path, inputs, outputs, Default::default())
}

/// A layer norm over the last dimension.
pub fn layer_norm(path: Path, width: i64) -> LayerNorm {
    nn::layer_norm(path, vec![width], Default::default())
}
