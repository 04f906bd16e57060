//! A BERT encoder that calls its layers in four places.

use tch::Tensor;
use tch::nn::Path;

use super::{Config, Layer, Packing, Tokens, attention_bias};

/// A stack of one or more layers.
#[derive(Debug)]
pub struct Encoder {
    layers: Vec<Layer>,
}

impl Encoder {
    /// Creates the layers' variables below `path`.
    pub fn new(path: &Path, config: &Config) -> Self {
        let layers = (0..config.num_hidden_layers)
            .map(|index| Layer::new(&(path / "layer" / index), config))
            .collect();
        Self { layers }
    }

    /// Encodes `[batch, length, width]` states, of which `mask` marks the real tokens.
    pub fn forward(&self, input: &Tensor, mask: &Tensor, tokens: Tokens, train: bool) -> Tensor {
        let bias = attention_bias(mask);
        if let Tokens::Padded = tokens {
            let mut hidden = input.shallow_clone();
            for layer in &self.layers {
                hidden = layer.forward(&hidden, &bias, None, None, train);
            }
            return hidden;
        }

        let packing = Packing::new(mask);
        let mut hidden = packing.pack(input);
        if let Tokens::Subset(subset) = tokens {
            let last = self.layers.len() - 1;
            for layer in &self.layers[..last] {
                hidden = layer.forward(&hidden, &bias, Some(&packing), None, train);
            }
            // Nothing reads the other tokens after the last layer, so it leaves them out.
            let rows = packing.rows_of(subset);
            self.layers[last].forward(&hidden, &bias, Some(&packing), Some(&rows), train)
        } else {
            for layer in &self.layers {
                hidden = layer.forward(&hidden, &bias, Some(&packing), None, train);
            }
            packing.unpack(&hidden)
        }
    }
}
