//! A Llama block of any size: RMS norms, rotary positions, fused causal attention and SwiGLU.

use tch::nn::Module;
use tch::{Kind, Tensor};
use tch_checkpoint::tiled;
use tch_checkpoint_examples::transformer::{merge_heads, split_heads};

/// A block's sizes, and its choice of operators.
///
/// A block that is compared with PyTorch must run the same operators in the same order as its peer
/// in `driver`. The peers differ in `norm` and in `rotation`.
#[derive(Clone, Copy)]
pub struct Design {
    /// The width of the hidden state.
    pub width: i64,
    /// The width inside the feed-forward network.
    pub inner_width: i64,
    /// The width of one attention head.
    pub head_width: i64,
    /// The number of heads of the queries.
    pub heads: i64,
    /// The number of heads of the keys and of the values. If they are fewer, queries share them.
    pub key_value_heads: i64,
    /// How the two norms are computed.
    pub norm: Norm,
    /// When the rotary positions are applied.
    pub rotation: Rotation,
}

/// A way to compute an RMS norm.
#[derive(Clone, Copy)]
pub enum Norm {
    /// In the type of its input, with an epsilon of 1e-6.
    InOwnType,
    /// In fp32, with an epsilon of 1e-5. The result is cast back before the weight scales it.
    InFloat,
}

impl Norm {
    /// Normalises the last dimension of `hidden`, and scales it by `weight`.
    pub fn apply(self, hidden: &Tensor, weight: &Tensor) -> Tensor {
        match self {
            Self::InOwnType => {
                hidden * (hidden.square().mean_dim(-1, true, None) + 1e-6).rsqrt() * weight
            }
            Self::InFloat => {
                let wide = hidden.to_kind(Kind::Float);
                let scale = (wide.square().mean_dim(-1, true, None) + 1e-5).rsqrt();
                weight * (wide * scale).to_kind(hidden.kind())
            }
        }
    }
}

/// When the queries and the keys get their rotary positions.
#[derive(Clone, Copy)]
pub enum Rotation {
    /// Each right after its own projection.
    AfterEachProjection,
    /// Once the queries, keys and values have all been projected.
    AfterAllProjections,
}

/// Makes a block's weights. Each `name` is unique within the block.
pub trait Weights {
    /// The weight of a norm.
    fn norm(&self, name: &str, width: i64) -> Tensor;

    /// A linear layer with no bias. Its name is `query`, `key`, `value`, `output`, `gate`, `up` or
    /// `down`.
    fn linear(&self, name: &str, inputs: i64, outputs: i64) -> Box<dyn Module>;
}

/// Attention and then a feed-forward network, each around a residual connection. It has no dropout.
pub struct Block {
    design: Design,
    attention_norm: Tensor,
    mlp_norm: Tensor,
    query: Box<dyn Module>,
    key: Box<dyn Module>,
    value: Box<dyn Module>,
    output: Box<dyn Module>,
    gate: Box<dyn Module>,
    up: Box<dyn Module>,
    down: Box<dyn Module>,
    cos: Tensor,
    sin: Tensor,
}

impl Block {
    /// `cos` and `sin` are of the rotary angles, and have the shape `[length, head_width]`. A shorter
    /// sequence uses their first rows.
    pub fn new(design: Design, weights: &impl Weights, cos: &Tensor, sin: &Tensor) -> Self {
        let width = design.width;
        let query_width = design.heads * design.head_width;
        let key_value_width = design.key_value_heads * design.head_width;
        Self {
            design,
            attention_norm: weights.norm("attention_weight", width),
            mlp_norm: weights.norm("mlp_weight", width),
            query: weights.linear("query", width, query_width),
            key: weights.linear("key", width, key_value_width),
            value: weights.linear("value", width, key_value_width),
            output: weights.linear("output", query_width, width),
            gate: weights.linear("gate", width, design.inner_width),
            up: weights.linear("up", width, design.inner_width),
            down: weights.linear("down", design.inner_width, width),
            cos: cos.shallow_clone(),
            sin: sin.shallow_clone(),
        }
    }

    /// Runs attention and then the feed-forward network.
    pub fn forward(&self, hidden: &Tensor) -> Tensor {
        self.feed_forward(&self.attend(hidden))
    }

    /// Like `forward`, with the feed-forward network in tiles, and on request the first norm too.
    pub(super) fn tiled_forward(&self, hidden: &Tensor, tiles_first_norm: bool) -> Tensor {
        let normed = if tiles_first_norm {
            tiled(1, [hidden], |[rows]| self.first_norm(&rows))
        } else {
            self.first_norm(hidden)
        };
        let hidden = self.attend_to(hidden, normed);
        tiled(1, [&hidden], |[rows]| self.feed_forward(&rows))
    }

    /// Attention, with its norm and its residual connection.
    pub fn attend(&self, hidden: &Tensor) -> Tensor {
        self.attend_to(hidden, self.first_norm(hidden))
    }

    /// The feed-forward network, with its norm and its residual connection. It treats each token
    /// alone, so `hidden` may be any part of the sequence.
    pub fn feed_forward(&self, hidden: &Tensor) -> Tensor {
        let normed = self.design.norm.apply(hidden, &self.mlp_norm);
        let gate = self.gate.forward(&normed).silu();
        let gated = gate * self.up.forward(&normed);
        hidden + self.down.forward(&gated)
    }

    fn first_norm(&self, hidden: &Tensor) -> Tensor {
        self.design.norm.apply(hidden, &self.attention_norm)
    }

    fn attend_to(&self, hidden: &Tensor, normed: Tensor) -> Tensor {
        let [query, key, value] = self.query_key_value(&normed);
        let is_causal = true;
        let shares_heads = self.design.key_value_heads < self.design.heads;
        let context = Tensor::scaled_dot_product_attention(
            &query,
            &key,
            &value,
            None::<Tensor>,
            0.0,
            is_causal,
            None,
            shares_heads,
        );
        // `driver/dry_llama.py` frees the values here too.
        drop(value);
        hidden + self.output.forward(&merge_heads(&context))
    }

    /// The inputs of attention, split into heads. The queries and the keys are rotated.
    fn query_key_value(&self, normed: &Tensor) -> [Tensor; 3] {
        let project = |linear: &dyn Module| {
            let states = linear.forward(normed);
            split_heads(&states, states.size()[2] / self.design.head_width)
        };
        match self.design.rotation {
            Rotation::AfterEachProjection => {
                let query = self.rotate(project(&*self.query));
                let key = self.rotate(project(&*self.key));
                let value = project(&*self.value);
                [query, key, value]
            }
            Rotation::AfterAllProjections => {
                let query = project(&*self.query);
                let key = project(&*self.key);
                let value = project(&*self.value);
                [self.rotate(query), self.rotate(key), value]
            }
        }
    }

    fn rotate(&self, states: Tensor) -> Tensor {
        let halves = states.chunk(2, -1);
        let [cos, sin] = [&self.cos, &self.sin].map(|table| table.narrow(0, 0, states.size()[2]));
        &states * cos + Tensor::cat(&[&-&halves[1], &halves[0]], -1) * sin
    }
}
