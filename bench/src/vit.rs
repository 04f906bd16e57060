//! A vision transformer of ViT-L/16's width, on images of 224 × 224. `driver/dry_vit.py` is its peer.

use tch::nn::{self, Conv2D, ConvConfig, LayerNorm, Linear, Path};
use tch::{Kind, Tensor};
use tch_checkpoint::checkpoint;
use tch_checkpoint_examples::transformer::{layer_norm, linear, merge_heads, split_heads};

const WIDTH: i64 = 1024;
const HEADS: i64 = 16;
const SIDE: i64 = 224;
const PATCH_SIDE: i64 = 16;
const CLASSES: i64 = 1000;

/// The network. It pools its patches, and has no class token.
pub struct Vit {
    patches: Conv2D,
    positions: Tensor,
    blocks: Vec<Block>,
    last_norm: LayerNorm,
    classifier: Linear,
}

impl Vit {
    /// ViT-L has 24 layers.
    pub fn new(path: &Path, layers: usize) -> Self {
        let config = ConvConfig {
            stride: PATCH_SIDE,
            ..Default::default()
        };
        Self {
            patches: nn::conv2d(path / "patches", 3, WIDTH, PATCH_SIDE, config),
            positions: path.zeros("positions", &[(SIDE / PATCH_SIDE).pow(2), WIDTH]),
            blocks: Vec::from_iter((0..layers).map(|index| Block::new(&(path / index)))),
            last_norm: layer_norm(path / "last_norm", WIDTH),
            classifier: linear(path / "classifier", WIDTH, CLASSES),
        }
    }

    /// The forward pass on a new batch of this many images, with each block as a site.
    pub fn loss(&self, batch: i64) -> Tensor {
        let device = self.positions.device();
        let patches =
            Tensor::randn([batch, 3, SIDE, SIDE], (Kind::Float, device)).apply(&self.patches);
        let first = patches.flatten(2, 3).transpose(1, 2).contiguous() + &self.positions;
        drop(patches);
        let pooled = self
            .layers(first)
            .apply(&self.last_norm)
            .mean_dim(1, false, None);
        let labels = Tensor::zeros([batch], (Kind::Int64, device));
        pooled
            .apply(&self.classifier)
            .cross_entropy_for_logits(&labels)
    }

    #[checkpoint]
    fn layers(&self, mut hidden: Tensor) -> Tensor {
        for block in &self.blocks {
            hidden = block.forward(&hidden);
        }
        hidden
    }
}

struct Block {
    attention_norm: LayerNorm,
    query_key_value: Linear,
    output: Linear,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(path: &Path) -> Self {
        Self {
            attention_norm: layer_norm(path / "attention_norm", WIDTH),
            query_key_value: linear(path / "query_key_value", WIDTH, 3 * WIDTH),
            output: linear(path / "output", WIDTH, WIDTH),
            mlp_norm: layer_norm(path / "mlp_norm", WIDTH),
            up: linear(path / "up", WIDTH, 4 * WIDTH),
            down: linear(path / "down", 4 * WIDTH, WIDTH),
        }
    }

    fn forward(&self, hidden: &Tensor) -> Tensor {
        let hidden = hidden + self.attend(hidden);
        let inner = hidden.apply(&self.mlp_norm).apply(&self.up).gelu("none");
        hidden + inner.apply(&self.down)
    }

    fn attend(&self, hidden: &Tensor) -> Tensor {
        let parts = hidden
            .apply(&self.attention_norm)
            .apply(&self.query_key_value)
            .chunk(3, -1);
        let [query, key, value] = [0, 1, 2].map(|index| split_heads(&parts[index], HEADS));
        let context = Tensor::scaled_dot_product_attention(
            &query,
            &key,
            &value,
            None::<Tensor>,
            0.0,
            false,
            None,
            false,
        );
        merge_heads(&context).apply(&self.output)
    }
}
