//! BERT with a head that predicts masked words.

use tch::Tensor;
use tch::nn::{LayerNorm, Linear, Path};
use tch_checkpoint::checkpoint;
use tch_checkpoint_examples::bert::{Activation, Config, Embeddings, Layer, attention_bias};
use tch_checkpoint_examples::transformer::linear;

use crate::text::Cloze;

/// Where the head's variables are. Many published models come without them.
pub(crate) const HEAD: &str = "cls";

pub(crate) struct MaskedLanguageModel {
    embeddings: Embeddings,
    layers: Vec<Layer>,
    transform: Linear,
    activation: Activation,
    norm: LayerNorm,
    word_bias: Tensor,
}

impl MaskedLanguageModel {
    pub(crate) fn new(root: &Path, config: &Config) -> Self {
        let layer = |index| Layer::new(&(root / "encoder" / "layer" / index), config);
        let head = root / HEAD / "predictions";
        let width = config.hidden_size;
        Self {
            embeddings: Embeddings::new(&(root / "embeddings"), config),
            layers: (0..config.num_hidden_layers).map(layer).collect(),
            transform: linear(&head / "transform" / "dense", width, width),
            activation: config.hidden_act,
            norm: config.layer_norm(&(&head / "transform")),
            word_bias: head.zeros("bias", &[config.vocab_size]),
        }
    }

    #[checkpoint]
    pub(crate) fn forward(&self, ids: &Tensor, mask: &Tensor, train: bool) -> Tensor {
        let bias = attention_bias(mask);
        let mut hidden = ids.apply_t(&self.embeddings, train);
        for layer in &self.layers {
            hidden = layer.forward(&hidden, &bias, None, None, train);
        }
        hidden
    }

    pub(crate) fn loss(&self, cloze: &Cloze) -> Tensor {
        let hidden = self.forward(&cloze.batch.ids, &cloze.batch.mask, true);
        let gaps = hidden.flatten(0, 1).index_select(0, &cloze.positions);
        let features = self.activation.of(&gaps.apply(&self.transform));
        let words = &self.embeddings.words.ws;
        let logits = features
            .apply(&self.norm)
            .linear(words, Some(&self.word_bias));
        logits.cross_entropy_for_logits(&cloze.answers)
    }
}
