//! From token ids to the first hidden state.

use tch::Tensor;
use tch::nn::{self, Embedding, LayerNorm, ModuleT, Path};

use super::Config;

/// Embeds `[batch, length]` token ids, all of the first token type.
#[derive(Debug)]
pub struct Embeddings {
    /// One row for each word of the vocabulary.
    pub words: Embedding,
    positions: Embedding,
    token_types: Embedding,
    norm: LayerNorm,
    dropout: f64,
}

impl Embeddings {
    /// Creates the tables below `path`.
    pub fn new(path: &Path, config: &Config) -> Self {
        let table =
            |name, rows| nn::embedding(path / name, rows, config.hidden_size, Default::default());
        Self {
            words: table("word_embeddings", config.vocab_size),
            positions: table("position_embeddings", config.max_position_embeddings),
            token_types: table("token_type_embeddings", config.type_vocab_size),
            norm: config.layer_norm(path),
            dropout: config.hidden_dropout_prob,
        }
    }
}

impl ModuleT for Embeddings {
    fn forward_t(&self, ids: &Tensor, train: bool) -> Tensor {
        let positions = self.positions.ws.narrow(0, 0, ids.size()[1]);
        let sum = ids.apply(&self.words) + self.token_types.ws.get(0) + positions;
        sum.apply(&self.norm).dropout(self.dropout, train)
    }
}
