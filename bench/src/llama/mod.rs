//! The Llama of every benchmark and test: a [`Block`] of any size, and whole models of two sizes.

mod block;
mod weights;

use serde::{Deserialize, Serialize};
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{checkpoint, linear_cross_entropy, tiled_sum};

pub use self::block::{Block, Design, Norm, Rotation, Weights};
pub use self::weights::Tuning;
use self::weights::{EmptyWeights, product};

const VOCABULARY: i64 = 128_256;
const NORM: Norm = Norm::InFloat;
const EIGHT_BILLION: Design = Design {
    width: 4096,
    inner_width: 14_336,
    head_width: 128,
    heads: 32,
    key_value_heads: 8,
    norm: NORM,
    rotation: Rotation::AfterEachProjection,
};

const ONE_BILLION: Design = Design {
    width: 2048,
    inner_width: 8192,
    head_width: 64,
    ..EIGHT_BILLION
};

/// A published model's shape.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Size {
    /// Llama-3.2-1B, which has 16 layers. Its head is its table of embeddings.
    #[serde(rename = "1b")]
    OneBillion,
    /// Llama-3-8B, which has 32 layers.
    #[serde(rename = "8b")]
    EightBillion,
}

/// What runs in tiles.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tiles {
    /// The head, as `linear_cross_entropy`.
    Head,
    /// The head as it is written, in `tiled_sum`.
    SummedHead,
    /// The head in `tiled_sum`, and each block's feed-forward network.
    SummedHeadAndMlp,
    /// The head, the feed-forward networks, and the norm before each attention. That norm's
    /// backward in fp32 is otherwise the peak.
    SummedHeadMlpAndNorm,
}

/// A Llama in bf16, with a batch of one sequence. `driver/dry_llama.py` is its peer.
///
/// Its weights are not initialised. Its parts are public, so that a test can wrap them its own way.
pub struct Llama {
    /// `[1, length]` token ids, which are also the labels.
    pub ids: Tensor,
    /// The layers.
    pub blocks: Vec<Block>,
    embeddings: Tensor,
    last_norm: Tensor,
    head: Tensor,
    /// Every weight, and the tables of the rotary positions.
    pub weights: Vec<Tensor>,
}

impl Llama {
    /// Llama-3-8B, for a sequence of this many tokens.
    pub fn new(device: Device, tuning: Tuning, length: i64) -> Self {
        Self::of_size(device, Size::EightBillion, 32, tuning, length)
    }

    /// A model with any number of layers, for a sequence of up to this many tokens.
    pub fn of_size(device: Device, size: Size, layers: usize, tuning: Tuning, length: i64) -> Self {
        let design = match size {
            Size::OneBillion => ONE_BILLION,
            Size::EightBillion => EIGHT_BILLION,
        };
        let weights = EmptyWeights::new(device, tuning);
        let cos = weights.frozen(&[length, design.head_width]);
        let sin = weights.frozen(&[length, design.head_width]);
        let ids = Tensor::zeros([1, length], (Kind::Int64, device));
        let block = |_| Block::new(design, &weights, &cos, &sin);
        let blocks = (0..layers).map(block).collect();
        let embeddings = weights.pretrained(&[VOCABULARY, design.width]);
        let last_norm = weights.pretrained(&[design.width]);
        let head = match size {
            Size::OneBillion => embeddings.shallow_clone(),
            Size::EightBillion => weights.pretrained(&[VOCABULARY, design.width]),
        };
        Self {
            ids,
            blocks,
            embeddings,
            last_norm,
            head,
            weights: weights.into_all(),
        }
    }

    /// Draws a new sequence of this many tokens.
    pub fn draw_ids(&mut self, length: i64) {
        self.ids = Tensor::randint(VOCABULARY, [1, length], (Kind::Int64, self.ids.device()));
    }

    /// The whole forward pass as one region, as the rewriter's `--whole` makes it.
    pub fn loss_as_one_region(&self) -> Tensor {
        checkpoint(|| {
            let mut hidden = self.embed();
            for block in &self.blocks {
                hidden = block.forward(&hidden);
            }
            self.head_loss(&hidden, &self.ids)
        })
    }

    /// The whole forward pass, with each block as a site.
    pub fn loss(&self) -> Tensor {
        let hidden = self.layers(self.embed());
        self.head_loss(&hidden, &self.ids)
    }

    /// The whole forward pass, with each block as a site and these parts in tiles.
    pub fn tiled_loss(&self, tiles: Tiles) -> Tensor {
        let hidden = match tiles {
            Tiles::SummedHeadAndMlp | Tiles::SummedHeadMlpAndNorm => {
                self.tiled_layers(self.embed(), tiles)
            }
            Tiles::Head | Tiles::SummedHead => self.layers(self.embed()),
        };
        if tiles == Tiles::Head {
            let normed = NORM.apply(&hidden, &self.last_norm);
            drop(hidden);
            return linear_cross_entropy(
                &normed,
                &self.head,
                None,
                &self.ids,
                Reduction::Mean,
                -100,
                0.0,
            );
        }
        let total = tiled_sum(1, [&hidden, &self.ids], |[hidden, labels]| {
            let logits = self.logits(&hidden);
            let labels = labels.view(-1);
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
        let tiles_first_norm = tiles == Tiles::SummedHeadMlpAndNorm;
        for block in &self.blocks {
            hidden = block.tiled_forward(&hidden, tiles_first_norm);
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

    /// The logits in bf16, as the head gives them.
    pub fn narrow_logits(&self, hidden: &Tensor) -> Tensor {
        let normed = NORM.apply(hidden, &self.last_norm);
        product(&normed, &self.head).view([-1, VOCABULARY])
    }
}
