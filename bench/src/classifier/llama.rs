//! A Llama-style block: RMS norms, rotary positions, fused causal attention, SwiGLU, no dropout.

use tch::nn::{self, Linear, LinearConfig, Module, Path};
use tch::{Kind, Tensor};
use tch_checkpoint_examples::transformer::{merge_heads, split_heads};

#[derive(Debug)]
pub(super) struct Block {
    norm_weights: [Tensor; 2],
    query_key_value: [Linear; 3],
    output: Linear,
    gate: Linear,
    up: Linear,
    down: Linear,
    heads: i64,
    cos: Tensor,
    sin: Tensor,
}

impl Block {
    pub(super) fn new(path: &Path, width: i64, heads: i64, length: i64) -> Self {
        let config = LinearConfig {
            bias: false,
            ..Default::default()
        };
        let linear = |name, inputs, outputs| nn::linear(path / name, inputs, outputs, config);
        let inner = width * 11 / 4;
        let (half, float) = (width / heads / 2, (Kind::Float, path.device()));
        let frequencies = (Tensor::arange(half, float) * (-1e4_f64.ln() / half as f64)).exp();
        let angles = Tensor::arange(length, float)
            .outer(&frequencies)
            .repeat([1, 2]);
        Self {
            norm_weights: ["attention_weight", "mlp_weight"].map(|name| path.ones(name, &[width])),
            query_key_value: ["query", "key", "value"].map(|name| linear(name, width, width)),
            output: linear("output", width, width),
            gate: linear("gate", width, inner),
            up: linear("up", width, inner),
            down: linear("down", inner, width),
            heads,
            cos: angles.cos(),
            sin: angles.sin(),
        }
    }

    fn rotate(&self, states: &Tensor) -> Tensor {
        let halves = states.chunk(2, -1);
        states * &self.cos + Tensor::cat(&[&-&halves[1], &halves[0]], -1) * &self.sin
    }

    fn attend(&self, normed: &Tensor) -> Tensor {
        let project = |projection| split_heads(&normed.apply(projection), self.heads);
        let [query, key, value] = self.query_key_value.each_ref().map(project);
        let (query, key, mask) = (self.rotate(&query), self.rotate(&key), None::<Tensor>);
        let context = Tensor::scaled_dot_product_attention(
            &query, &key, &value, mask, 0.0, true, None, false,
        );
        merge_heads(&context).apply(&self.output)
    }
}

impl Module for Block {
    fn forward(&self, hidden: &Tensor) -> Tensor {
        let hidden = hidden + self.attend(&rms_norm(hidden, &self.norm_weights[0]));
        let normed = rms_norm(&hidden, &self.norm_weights[1]);
        let gated = normed.apply(&self.gate).silu() * normed.apply(&self.up);
        hidden + gated.apply(&self.down)
    }
}

fn rms_norm(hidden: &Tensor, weight: &Tensor) -> Tensor {
    hidden * (hidden.square().mean_dim(-1, true, None) + 1e-6).rsqrt() * weight
}
