//! Llama-3-8B's shape in bf16, with a batch of one sequence. Its weights are not initialised.

use serde::Deserialize;
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{checkpoint, linear_cross_entropy, tiled, tiled_sum};
use tch_checkpoint_examples::transformer::{merge_heads, split_heads};

const LAYERS: usize = 32;
const WIDTH: i64 = 4096;
const INNER: i64 = 14_336;
const HEAD_WIDTH: i64 = 128;
const SHARED_WIDTH: i64 = 8 * HEAD_WIDTH;
const VOCABULARY: i64 = 128_256;
const RANK: i64 = 16;

/// Which weights are trained.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Tuning {
    /// All of them.
    Full,
    /// An adapter of rank 16 on each of a block's products.
    Lora,
}

/// What runs in tiles.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Tiles {
    /// The head, as `linear_cross_entropy`.
    Head,
    /// The head as it is written, in `tiled_sum`.
    SummedHead,
    /// That, and each block's second half.
    SummedHeadAndMlp,
    /// Those, and the norm before attention, whose backward in fp32 is otherwise the peak.
    SummedHeadMlpAndNorm,
}

/// The model with its one batch. Its parts are public, so that a test can wrap them its own way.
pub struct Llama {
    /// `[1, length]` token ids, which are also the labels.
    pub ids: Tensor,
    /// The layers.
    pub blocks: Vec<Block>,
    embeddings: Tensor,
    last_norm: Tensor,
    head: Tensor,
}

impl Llama {
    /// A model for a sequence of this many tokens.
    pub fn new(device: Device, tuning: Tuning, length: i64) -> Self {
        let weights = Weights { device, tuning };
        let angles = [(); 2].map(|()| weights.tensor(&[length, HEAD_WIDTH], false));
        Self {
            ids: Tensor::zeros([1, length], (Kind::Int64, device)),
            blocks: (0..LAYERS).map(|_| Block::new(weights, &angles)).collect(),
            embeddings: weights.pretrained(&[VOCABULARY, WIDTH]),
            last_norm: weights.pretrained(&[WIDTH]),
            head: weights.pretrained(&[VOCABULARY, WIDTH]),
        }
    }

    /// The whole forward pass, with each block as a site.
    pub fn loss(&self) -> Tensor {
        let hidden = self.layers(self.embed());
        self.head_loss(&hidden, &self.ids)
    }

    /// The same, with tiles.
    pub fn tiled_loss(&self, tiles: Tiles) -> Tensor {
        let hidden = match tiles {
            Tiles::SummedHeadAndMlp | Tiles::SummedHeadMlpAndNorm => {
                self.tiled_layers(self.embed(), tiles)
            }
            Tiles::Head | Tiles::SummedHead => self.layers(self.embed()),
        };
        if tiles == Tiles::Head {
            let (normed, head) = (rms_norm(&hidden, &self.last_norm), &self.head);
            drop(hidden);
            return linear_cross_entropy(
                &normed,
                head,
                None,
                &self.ids,
                Reduction::Mean,
                -100,
                0.0,
            );
        }
        let total = tiled_sum(1, [&hidden, &self.ids], |[hidden, labels]| {
            let (logits, labels) = (self.logits(&hidden), labels.view(-1));
            logits.cross_entropy_loss(&labels, None::<Tensor>, Reduction::Sum, -100, 0.0)
        });
        total / self.ids.numel() as f64
    }

    /// The first hidden state.
    pub fn embed(&self) -> Tensor {
        Tensor::embedding(&self.embeddings, &self.ids, -1, false, false)
    }

    /// Runs the blocks, each as a site.
    #[checkpoint]
    pub fn layers(&self, mut hidden: Tensor) -> Tensor {
        for block in &self.blocks {
            hidden = block.forward(&hidden);
        }
        hidden
    }

    #[checkpoint]
    fn tiled_layers(&self, mut hidden: Tensor, tiles: Tiles) -> Tensor {
        for block in &self.blocks {
            hidden = block.tiled_forward(&hidden, tiles);
        }
        hidden
    }

    /// The mean cross-entropy of any run of tokens, from logits in fp32.
    pub fn head_loss(&self, hidden: &Tensor, labels: &Tensor) -> Tensor {
        self.logits(hidden)
            .cross_entropy_for_logits(&labels.view(-1))
    }

    /// The logits as `[tokens, vocabulary]`, cast to fp32.
    pub fn logits(&self, hidden: &Tensor) -> Tensor {
        self.narrow_logits(hidden).to_kind(Kind::Float)
    }

    /// The same in bf16, as the head gives them.
    pub fn narrow_logits(&self, hidden: &Tensor) -> Tensor {
        product(&rms_norm(hidden, &self.last_norm), &self.head).view([-1, VOCABULARY])
    }
}

/// Causal attention with grouped heads and rotary positions, and then SwiGLU.
pub struct Block {
    norms: [Tensor; 2],
    query_key_value: [Linear; 3],
    output: Linear,
    gate: Linear,
    up: Linear,
    down: Linear,
    cos_sin: [Tensor; 2],
}

impl Block {
    fn new(weights: Weights, cos_sin: &[Tensor; 2]) -> Self {
        Self {
            norms: [(); 2].map(|()| weights.pretrained(&[WIDTH])),
            query_key_value: [WIDTH, SHARED_WIDTH, SHARED_WIDTH]
                .map(|outputs| weights.linear(WIDTH, outputs)),
            output: weights.linear(WIDTH, WIDTH),
            gate: weights.linear(WIDTH, INNER),
            up: weights.linear(WIDTH, INNER),
            down: weights.linear(INNER, WIDTH),
            cos_sin: cos_sin.each_ref().map(Tensor::shallow_clone),
        }
    }

    /// Both halves.
    pub fn forward(&self, hidden: &Tensor) -> Tensor {
        self.feed_forward(&self.attend(hidden))
    }

    fn tiled_forward(&self, hidden: &Tensor, tiles: Tiles) -> Tensor {
        let norm = |rows: &Tensor| rms_norm(rows, &self.norms[0]);
        let normed = match tiles {
            Tiles::SummedHeadMlpAndNorm => tiled(1, [hidden], |[rows]| norm(&rows)),
            _ => norm(hidden),
        };
        let hidden = self.attend_to(hidden, normed);
        tiled(1, [&hidden], |[rows]| self.feed_forward(&rows))
    }

    /// The first half, with its residual connection.
    pub fn attend(&self, hidden: &Tensor) -> Tensor {
        self.attend_to(hidden, rms_norm(hidden, &self.norms[0]))
    }

    fn attend_to(&self, hidden: &Tensor, normed: Tensor) -> Tensor {
        let heads = |linear: &Linear| {
            let states = linear.forward(&normed);
            split_heads(&states, states.size()[2] / HEAD_WIDTH)
        };
        let [query, key, value] = &self.query_key_value;
        let (query, key) = (self.rotate(heads(query)), self.rotate(heads(key)));
        let context = Tensor::scaled_dot_product_attention(
            &query,
            &key,
            &heads(value),
            None::<Tensor>,
            0.0,
            true,
            None,
            true,
        );
        hidden + self.output.forward(&merge_heads(&context))
    }

    /// The second half, with its residual connection. It takes any run of tokens.
    pub fn feed_forward(&self, hidden: &Tensor) -> Tensor {
        let normed = rms_norm(hidden, &self.norms[1]);
        let gate = self.gate.forward(&normed).silu();
        let gated = gate * self.up.forward(&normed);
        hidden + self.down.forward(&gated)
    }

    fn rotate(&self, states: Tensor) -> Tensor {
        let ([cos, sin], halves) = (&self.cos_sin, states.chunk(2, -1));
        &states * cos + Tensor::cat(&[&-&halves[1], &halves[0]], -1) * sin
    }
}

struct Linear {
    weight: Tensor,
    adapter: Option<[Tensor; 2]>,
}

impl Linear {
    fn forward(&self, input: &Tensor) -> Tensor {
        let output = product(input, &self.weight);
        match &self.adapter {
            Some([narrow, widen]) => output + product(&product(input, narrow), widen) * 2.0,
            None => output,
        }
    }
}

#[derive(Clone, Copy)]
struct Weights {
    device: Device,
    tuning: Tuning,
}

impl Weights {
    fn tensor(self, shape: &[i64], is_trained: bool) -> Tensor {
        Tensor::empty(shape, (Kind::BFloat16, self.device)).set_requires_grad(is_trained)
    }

    fn pretrained(self, shape: &[i64]) -> Tensor {
        self.tensor(shape, self.tuning == Tuning::Full)
    }

    fn linear(self, inputs: i64, outputs: i64) -> Linear {
        let adapter = || [[RANK, inputs], [outputs, RANK]].map(|shape| self.tensor(&shape, true));
        Linear {
            weight: self.pretrained(&[outputs, inputs]),
            adapter: (self.tuning == Tuning::Lora).then(adapter),
        }
    }
}

fn product(input: &Tensor, weight: &Tensor) -> Tensor {
    input.linear(weight, None::<Tensor>)
}

fn rms_norm(hidden: &Tensor, weight: &Tensor) -> Tensor {
    let wide = hidden.to_kind(Kind::Float);
    let scale = (wide.square().mean_dim(-1, true, None) + 1e-5).rsqrt();
    weight * (wide * scale).to_kind(hidden.kind())
}
