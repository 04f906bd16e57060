//! The benchmark's classifiers. `driver/models.py` has the same ones in PyTorch.

mod resnet;

use std::collections::BTreeMap;

use serde::Deserialize;
use tch::nn::{self, Linear, Module, ModuleT, Path, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::checkpoint;
use tch_checkpoint_examples::bert;
use tch_checkpoint_examples::transformer::linear;

use crate::{llama, transformer};

const CLASSES: i64 = 10;

/// An architecture and its sizes.
#[derive(Deserialize)]
#[expect(missing_docs, reason = "the names are the models' own")]
#[serde(tag = "architecture", rename_all = "snake_case")]
pub enum Shape {
    Transformer(Sizes),
    Bert(Sizes),
    Llama(Sizes),
    Resnet50 { batch: i64, side: i64 },
}

/// The sizes of a stack of attention layers, and of its batch.
#[derive(Clone, Copy, Deserialize)]
pub struct Sizes {
    layers: i64,
    width: i64,
    heads: i64,
    batch: i64,
    length: i64,
}

type Layer = Box<dyn ModuleT>;

/// What differs between architectures.
struct Body {
    input: Tensor,
    stem: Layer,
    layers: Vec<Layer>,
    /// The dimensions that are averaged away before the classifier.
    pooled: &'static [i64],
    features: i64,
}

/// A network with its one batch.
pub struct Model {
    /// Its weights and buffers.
    pub variables: VarStore,
    body: Body,
    classifier: Linear,
    labels: Tensor,
    /// Each buffer, with its first value.
    buffers: Vec<(Tensor, Tensor)>,
}

impl Model {
    /// Draws the weights and the batch as the PyTorch side does.
    pub fn new(shape: &Shape, device: Device) -> Self {
        let variables = VarStore::new(device);
        let root = variables.root();
        tch::manual_seed(0);
        let body = match *shape {
            Shape::Transformer(sizes) => sizes.stack(&root, transformer::Block::new),
            Shape::Llama(sizes) => sizes.llama(&root),
            Shape::Bert(sizes) => sizes.bert(&root),
            Shape::Resnet50 { batch, side } => resnet::resnet50(&root, batch, side),
        };
        let classifier = linear(&root / "classifier", body.features, CLASSES);
        let labels = Tensor::arange(body.input.size()[0], (Kind::Int64, device)).remainder(CLASSES);
        let buffers = initialize(&variables);
        Self {
            variables,
            body,
            classifier,
            labels,
            buffers,
        }
    }

    /// Makes the next step a repeat of the first.
    pub fn rewind(&self) {
        for (buffer, first_value) in &self.buffers {
            buffer.shallow_clone().copy_(first_value);
        }
        tch::manual_seed(2);
    }

    /// The forward pass, with no trace of checkpointing.
    pub fn plain_loss(&self) -> Tensor {
        self.loss(|mut hidden| {
            for layer in &self.body.layers {
                hidden = layer.forward_t(&hidden, true);
            }
            hidden
        })
    }

    /// The forward pass, with each layer as a site.
    pub fn checkpointed_loss(&self) -> Tensor {
        self.loss(|input| self.body.forward(input))
    }

    fn loss(&self, layers: impl FnOnce(Tensor) -> Tensor) -> Tensor {
        let hidden = layers(self.body.stem.forward_t(&self.body.input, true));
        let logits = hidden
            .mean_dim(self.body.pooled, false, None)
            .apply(&self.classifier);
        logits.cross_entropy_for_logits(&self.labels)
    }

    /// The norm of all gradients together.
    pub fn gradient_norm(&self) -> f64 {
        let parameters = self.variables.trainable_variables();
        let squares = parameters
            .iter()
            .map(|parameter| parameter.grad().square().sum(Kind::Double));
        squares.map(|sum| sum.double_value(&[])).sum::<f64>().sqrt()
    }

    /// The bytes of the parameters, their gradients and the input.
    pub fn resident_bytes(&self) -> usize {
        let bytes = |tensor: &Tensor| tensor.numel() * tensor.kind().elt_size_in_bytes();
        let parameters: usize = self.variables.trainable_variables().iter().map(bytes).sum();
        2 * parameters + bytes(&self.body.input)
    }
}

impl Body {
    #[checkpoint]
    fn forward(&self, mut hidden: Tensor) -> Tensor {
        for layer in &self.layers {
            hidden = layer.forward_t(&hidden, true);
        }
        hidden
    }
}

impl Sizes {
    fn stack<B: ModuleT + 'static>(
        self,
        root: &Path,
        block: impl Fn(&Path, i64, i64) -> B,
    ) -> Body {
        let shape = [self.batch, self.length, self.width];
        let layer = |index| -> Layer {
            Box::new(block(&(root / "layers" / index), self.width, self.heads))
        };
        Body {
            input: Tensor::randn(shape, (Kind::Float, root.device())),
            stem: Box::new(nn::func(Tensor::shallow_clone)),
            layers: (0..self.layers).map(layer).collect(),
            pooled: &[1],
            features: self.width,
        }
    }

    fn llama(self, root: &Path) -> Body {
        self.stack(root, |path, width, heads| {
            llama_layer(path, width, heads, self.length)
        })
    }

    fn bert(self, root: &Path) -> Body {
        let config = bert::Config::sized(self.layers, self.width, self.heads);
        let shape = [self.batch, self.length];
        let input = Tensor::randint(config.vocab_size, shape, (Kind::Int64, root.device()));
        let block = |path: &Path, _, _| {
            let layer = bert::Layer::new(path, &config);
            let bias = bert::attention_bias(&input.ge(0));
            nn::func_t(move |hidden, train| layer.forward(hidden, &bias, None, None, train))
        };
        let stack = self.stack(root, block);
        Body {
            stem: Box::new(bert::Embeddings::new(&(root / "stem"), &config)),
            input,
            ..stack
        }
    }
}

/// The peer of `LlamaBlock` in `driver/models.py`.
fn llama_layer(path: &Path, width: i64, heads: i64, length: i64) -> impl Module + use<> {
    let design = llama::Design {
        width,
        inner_width: width * 11 / 4,
        head_width: width / heads,
        heads,
        key_value_heads: heads,
        norm: llama::Norm::InOwnType,
        rotation: llama::Rotation::AfterAllProjections,
    };
    let float = (Kind::Float, path.device());
    let half = design.head_width / 2;
    let frequencies = (Tensor::arange(half, float) * (-1e4_f64.ln() / half as f64)).exp();
    let positions = Tensor::arange(length, float);
    let angles = positions.outer(&frequencies).repeat([1, 2]);
    let block = llama::Block::new(design, path, &angles.cos(), &angles.sin());
    nn::func(move |hidden| block.forward(hidden))
}

/// Draws the weights in the order of their names, as the PyTorch side does. Returns the buffers.
fn initialize(variables: &VarStore) -> Vec<(Tensor, Tensor)> {
    tch::manual_seed(1);
    let mut buffers = Vec::new();
    for (name, variable) in BTreeMap::from_iter(variables.variables()) {
        let mut values = variable.detach();
        if !variable.requires_grad() {
            buffers.push((variable, values.copy()));
        } else if values.dim() > 1 {
            let _ = values.normal_(0.0, 0.02);
        } else {
            let _ = values.fill_(i64::from(name.ends_with("weight")));
        }
    }
    buffers
}
