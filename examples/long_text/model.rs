//! A decoder of Llama's kind. Two attributes and one call are all of its checkpointing.

use serde::Deserialize;
use tch::nn::{self, Embedding, Init, Linear, LinearConfig, Module, Path};
use tch::{Kind, Reduction, Tensor};
use tch_checkpoint::{checkpoint, linear_cross_entropy};
use tch_checkpoint_examples::transformer::{merge_heads, split_heads};

const IGNORED: i64 = -100;

/// As in `config.json`.
#[derive(Deserialize)]
pub(crate) struct Config {
    pub(crate) vocab_size: i64,
    pub(crate) hidden_size: i64,
    pub(crate) intermediate_size: i64,
    pub(crate) num_attention_heads: i64,
    pub(crate) num_key_value_heads: i64,
    num_hidden_layers: usize,
    rms_norm_eps: f64,
    rope_theta: f64,
    #[serde(default)]
    tie_word_embeddings: bool,
}

pub(crate) struct Decoder {
    embeddings: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Tensor,
    /// How fast each pair of a head's features turns with the position.
    frequencies: Tensor,
}

impl Decoder {
    pub(crate) fn new(root: &Path, config: &Config) -> Self {
        let (path, classes, width) = (root / "model", config.vocab_size, config.hidden_size);
        let embeddings = nn::embedding(&path / "embed_tokens", classes, width, Default::default());
        let layer = |index| Layer::new(&(&path / "layers" / index), config);
        let head_width = width / config.num_attention_heads;
        let pairs = Tensor::arange_start_step(0, head_width, 2, (Kind::Float, root.device()));
        Self {
            layers: (0..config.num_hidden_layers).map(layer).collect(),
            norm: RmsNorm::new(&path / "norm", config),
            head: match config.tie_word_embeddings {
                true => embeddings.ws.shallow_clone(),
                false => linear(root / "lm_head", width, classes).ws,
            },
            embeddings,
            frequencies: Tensor::pow_scalar(config.rope_theta, &(pairs / head_width)).reciprocal(),
        }
    }

    /// Only one tile's logits exist at a time.
    pub(crate) fn loss(&self, ids: &Tensor, labels: &Tensor) -> Tensor {
        let (hidden, mean) = (self.forward(ids), Reduction::Mean);
        linear_cross_entropy(&hidden, &self.head, None, labels, mean, IGNORED, 0.0)
    }

    pub(crate) fn loss_without_tiles(&self, ids: &Tensor, labels: &Tensor) -> Tensor {
        let logits = self.forward(ids).linear(&self.head, None::<Tensor>);
        (logits.flatten(0, 1)).cross_entropy_for_logits(&labels.flatten(0, 1))
    }

    #[checkpoint]
    fn forward(&self, ids: &Tensor) -> Tensor {
        let positions = Tensor::arange(ids.size()[1], (Kind::Float, ids.device()));
        let angles = positions.outer(&self.frequencies).repeat([1, 2]);
        let cos_sin = [angles.cos(), angles.sin()];
        let mut hidden = self.embeddings.forward(ids);
        for layer in &self.layers {
            hidden = layer.forward(&hidden, &cos_sin);
        }
        self.norm.forward(&hidden)
    }
}

struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    mlp_norm: RmsNorm,
    mlp: Mlp,
}

impl Layer {
    fn new(path: &Path, config: &Config) -> Self {
        Self {
            attention_norm: RmsNorm::new(path / "input_layernorm", config),
            attention: Attention::new(&(path / "self_attn"), config),
            mlp_norm: RmsNorm::new(path / "post_attention_layernorm", config),
            mlp: Mlp::new(&(path / "mlp"), config),
        }
    }

    #[checkpoint(tile_modules = "mlp")]
    fn forward(&self, hidden: &Tensor, cos_sin: &[Tensor; 2]) -> Tensor {
        let normed = self.attention_norm.forward(hidden);
        let hidden = hidden + self.attention.forward(&normed, cos_sin);
        &hidden + self.mlp.forward(&self.mlp_norm.forward(&hidden))
    }
}

/// Causal, with grouped heads and rotary positions.
struct Attention {
    query_key_value: [Linear; 3],
    output: Linear,
    head_width: i64,
}

impl Attention {
    fn new(path: &Path, config: &Config) -> Self {
        let width = config.hidden_size;
        let head_width = width / config.num_attention_heads;
        let shared = head_width * config.num_key_value_heads;
        let parts = [("q_proj", width), ("k_proj", shared), ("v_proj", shared)];
        Self {
            query_key_value: parts.map(|(name, outputs)| linear(path / name, width, outputs)),
            output: linear(path / "o_proj", width, width),
            head_width,
        }
    }

    fn forward(&self, hidden: &Tensor, [cos, sin]: &[Tensor; 2]) -> Tensor {
        let [query, key, value] = self.query_key_value.each_ref().map(|linear| {
            let states = linear.forward(hidden);
            split_heads(&states, states.size()[2] / self.head_width)
        });
        let rotate = |states: Tensor| {
            let halves = states.chunk(2, -1);
            &states * cos + Tensor::cat(&[&-&halves[1], &halves[0]], -1) * sin
        };
        let (query, key, mask) = (rotate(query), rotate(key), None::<Tensor>);
        let context =
            Tensor::scaled_dot_product_attention(&query, &key, &value, mask, 0.0, true, None, true);
        self.output.forward(&merge_heads(&context))
    }
}

struct Mlp {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Mlp {
    fn new(path: &Path, config: &Config) -> Self {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        Self {
            gate: linear(path / "gate_proj", width, inner),
            up: linear(path / "up_proj", width, inner),
            down: linear(path / "down_proj", inner, width),
        }
    }

    fn forward(&self, hidden: &Tensor) -> Tensor {
        (hidden.apply(&self.gate).silu() * hidden.apply(&self.up)).apply(&self.down)
    }
}

struct RmsNorm {
    weight: Tensor,
    epsilon: f64,
}

impl RmsNorm {
    fn new(path: Path, config: &Config) -> Self {
        Self {
            weight: path.ones("weight", &[config.hidden_size]),
            epsilon: config.rms_norm_eps,
        }
    }

    fn forward(&self, hidden: &Tensor) -> Tensor {
        let scale = (hidden.square().mean_dim(-1, true, None) + self.epsilon).rsqrt();
        &self.weight * (hidden * scale)
    }
}

/// Its weights are about to be loaded, so none is drawn.
fn linear(path: Path, inputs: i64, outputs: i64) -> Linear {
    let config = LinearConfig {
        ws_init: Init::Const(0.0),
        bs_init: None,
        bias: false,
    };
    nn::linear(path, inputs, outputs, config)
}
