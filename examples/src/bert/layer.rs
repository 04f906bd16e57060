//! One post-norm encoder layer.

use tch::Tensor;
use tch::nn::{LayerNorm, Linear, Path};

use super::{Activation, Config, Packing};
use crate::transformer::{attend, linear};

/// Self-attention and a feed-forward network.
#[derive(Debug)]
pub struct Layer {
    query_key_value: [Linear; 3],
    attention_output: Output,
    intermediate: Linear,
    output: Output,
    heads: i64,
    attention_dropout: f64,
    activation: Activation,
}

impl Layer {
    /// Creates the layer's variables below `path`.
    pub fn new(path: &Path, config: &Config) -> Self {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let attention = path / "attention";
        let projection = |name| linear(&attention / "self" / name, width, width);
        Self {
            query_key_value: ["query", "key", "value"].map(projection),
            attention_output: Output::new(&(&attention / "output"), width, config),
            intermediate: linear(path / "intermediate" / "dense", width, inner),
            output: Output::new(&(path / "output"), inner, config),
            heads: config.num_attention_heads,
            attention_dropout: config.attention_probs_dropout_prob,
            activation: config.hidden_act,
        }
    }

    /// With a `packing`, takes and returns packed rows: all of them, or only `rows`.
    pub fn forward(
        &self,
        hidden: &Tensor,
        bias: &Tensor,
        packing: Option<&Packing>,
        rows: Option<&Tensor>,
        train: bool,
    ) -> Tensor {
        let select = |states: &Tensor| match rows {
            Some(rows) => states.index_select(0, rows),
            None => states.shallow_clone(),
        };
        let context = select(&self.context(hidden, bias, packing, train));
        let attended = self.attention_output.add(&context, &select(hidden), train);
        let inner = self.activation.of(&attended.apply(&self.intermediate));
        self.output.add(&inner, &attended, train)
    }

    fn context(
        &self,
        hidden: &Tensor,
        bias: &Tensor,
        packing: Option<&Packing>,
        train: bool,
    ) -> Tensor {
        let project = |projection| match packing {
            Some(packing) => packing.unpack(&hidden.apply(projection)),
            None => hidden.apply(projection),
        };
        let inputs = self.query_key_value.each_ref().map(project);
        let dropout = self.attention_dropout;
        let context = attend(inputs.each_ref(), self.heads, Some(bias), dropout, train);
        match packing {
            Some(packing) => packing.pack(&context),
            None => context,
        }
    }
}

/// Projects a sublayer's result and adds it to the residual stream.
#[derive(Debug)]
struct Output {
    dense: Linear,
    norm: LayerNorm,
    dropout: f64,
}

impl Output {
    fn new(path: &Path, inputs: i64, config: &Config) -> Self {
        Self {
            dense: linear(path / "dense", inputs, config.hidden_size),
            norm: config.layer_norm(path),
            dropout: config.hidden_dropout_prob,
        }
    }

    fn add(&self, result: &Tensor, residual: &Tensor, train: bool) -> Tensor {
        let update = result.apply(&self.dense).dropout(self.dropout, train);
        (update + residual).apply(&self.norm)
    }
}
