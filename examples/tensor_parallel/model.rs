//! One rank's part of a transformer, split as Megatron splits it.

use tch::nn::{self, LayerNorm, Linear, LinearConfig, Path};
use tch::{TchError, Tensor};
use tch_checkpoint::{ProcessGroup, TensorParallelGroup, checkpoint};
use tch_checkpoint_examples::transformer::{attend, layer_norm};

pub(crate) const WIDTH: i64 = 192;
pub(crate) const HEADS: i64 = 12;
const LAYERS: usize = 16;

pub(crate) struct Transformer {
    blocks: Vec<Block>,
}

impl Transformer {
    /// The number of ranks must divide [`HEADS`].
    pub(crate) fn new(path: &Path, group: &ProcessGroup) -> Self {
        let blocks = (0..LAYERS).map(|layer| Block::new(&(path / layer), group));
        Self {
            blocks: blocks.collect(),
        }
    }

    #[checkpoint]
    pub(crate) fn forward(&self, mut hidden: Tensor) -> Result<Tensor, TchError> {
        for block in &self.blocks {
            hidden = block.forward(&hidden)?;
        }
        Ok(hidden)
    }
}

/// A rank has some of the heads and some of the MLP's units. All have the same norms.
struct Block {
    group: ProcessGroup,
    norms: [LayerNorm; 2],
    query_key_value: Linear,
    output: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(path: &Path, group: &ProcessGroup) -> Self {
        let own = WIDTH / group.size() as i64;
        let without_bias = LinearConfig {
            bias: false,
            ..LinearConfig::default()
        };
        let linear = |name, inputs, outputs| nn::linear(path / name, inputs, outputs, without_bias);
        Self {
            group: group.clone(),
            norms: ["input_norm", "mlp_norm"].map(|name| layer_norm(path / name, WIDTH)),
            query_key_value: linear("query_key_value", WIDTH, 3 * own),
            output: linear("output", own, WIDTH),
            up: linear("up", WIDTH, 4 * own),
            down: linear("down", 4 * own, WIDTH),
        }
    }

    fn forward(&self, hidden: &Tensor) -> Result<Tensor, TchError> {
        let (group, heads) = (&self.group, HEADS / self.group.size() as i64);
        let normed = group.copy_to(&hidden.apply(&self.norms[0]))?;
        let parts = normed.apply(&self.query_key_value).chunk(3, -1);
        let context = attend([&parts[0], &parts[1], &parts[2]], heads, None, 0.0, true);
        let hidden = hidden + group.reduce_from(&context.apply(&self.output))?;

        let normed = group.copy_to(&hidden.apply(&self.norms[1]))?;
        let inner = normed.apply(&self.up).gelu("none");
        Ok(hidden + group.reduce_from(&inner.apply(&self.down))?)
    }
}
