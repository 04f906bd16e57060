//! A small language model in bf16, whose logits are most of its memory.

use tch::nn::{self, Embedding, Linear, ModuleT, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::checkpoint;
use tch_checkpoint_examples::transformer::linear;

use crate::transformer::Block;

const BATCH: i64 = 80;
const LENGTH: i64 = 100;
const VOCABULARY: i64 = 8000;
const WIDTH: i64 = 32;
const HEADS: i64 = 2;
const LAYERS: usize = 4;

/// The model, with one batch of 8,000 tokens from a vocabulary of 8,000.
pub struct LanguageModel {
    embedding: Embedding,
    blocks: Vec<Block>,
    head: Linear,
    ids: Tensor,
    labels: Tensor,
}

impl LanguageModel {
    /// The model and its weights, from a fixed seed.
    pub fn new() -> (VarStore, Self) {
        tch::manual_seed(0);
        let mut variables = VarStore::new(Device::Cpu);
        let root = variables.root();
        let tokens = || Tensor::randint(VOCABULARY, [BATCH, LENGTH], (Kind::Int64, Device::Cpu));
        let block = |index| Block::new(&(&root / index), WIDTH, HEADS);
        let model = Self {
            embedding: nn::embedding(&root / "embedding", VOCABULARY, WIDTH, Default::default()),
            blocks: (0..LAYERS).map(block).collect(),
            head: linear(&root / "head", WIDTH, VOCABULARY),
            ids: tokens(),
            labels: tokens().view([-1]),
        };
        variables.set_kind(Kind::BFloat16);
        (variables, model)
    }
}

#[checkpoint]
impl LanguageModel {
    /// The mean cross-entropy, with a softmax in fp32. Its sites are the layers and the loss.
    pub fn loss(&self) -> Tensor {
        let mut hidden = self.ids.apply(&self.embedding);
        for block in &self.blocks {
            hidden = block.forward_t(&hidden, true);
        }
        hidden
            .apply(&self.head)
            .view([-1, VOCABULARY])
            .cross_entropy_for_logits(&self.labels)
    }
}
