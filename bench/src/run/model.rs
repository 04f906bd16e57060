//! The models that whole runs train, each on batches of any size.

use serde::{Deserialize, Serialize};
use tch::nn::{ModuleT, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::checkpoint;
use tch_checkpoint_cuda_check::switches::Autocast;

use crate::llama::{Llama, Size, Tiles, Tuning};
use crate::transformer::Block;
use crate::unet::Unet;
use crate::vit::Vit;

/// The spread of a Llama's first weights, as in its published configuration.
const FIRST_SPREAD: f64 = 0.02;

/// A model. Each variant says what the size of its batch counts.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(tag = "architecture", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names are the models' own")]
pub enum Model {
    /// The tokens of one sequence, in bf16.
    Llama {
        size: Size,
        layers: usize,
        tuning: Tuning,
        tiles: Option<Tiles>,
    },
    /// The same, with all weights trained, a plain loss, and one region around all of it.
    WholeLlama { size: Size, layers: usize },
    /// The same, with fp32 weights under bf16 autocast, and `linear_cross_entropy`.
    AutocastLlama { size: Size, layers: usize },
    /// Images, under bf16 autocast.
    Vit { layers: usize },
    /// Latents, under bf16 autocast.
    Unet,
    /// Sequences of 1,024 tokens, in fp32 layers of width 768 with unfused attention and dropout.
    Unfused { layers: usize },
}

/// A model that has been built.
pub(super) struct Trainee {
    pub(super) variables: VarStore,
    /// Runs forward on a batch of the given size.
    pub(super) loss: Box<dyn FnMut(i64) -> Tensor>,
}

impl Model {
    pub(super) fn build(self, device: Device, largest_size: i64) -> Trainee {
        match self {
            Self::Llama {
                size,
                layers,
                tuning,
                tiles,
            } => {
                let llama = Llama::of_size(device, size, layers, tuning, largest_size);
                of_llama(llama, move |llama| match tiles {
                    Some(tiles) => llama.tiled_loss(tiles),
                    None => llama.loss(),
                })
            }
            Self::WholeLlama { size, layers } => {
                let llama = Llama::of_size(device, size, layers, Tuning::Full, largest_size);
                of_llama(llama, Llama::loss_as_one_region)
            }
            Self::AutocastLlama { size, layers } => {
                let llama = Llama::of_size(device, size, layers, Tuning::Full, largest_size);
                for weight in llama.weights.iter().filter(|weight| weight.requires_grad()) {
                    weight
                        .shallow_clone()
                        .set_data(&weight.detach().to_kind(Kind::Float));
                }
                of_llama(llama, move |llama| {
                    Autocast::BFloat16.scope(device, || llama.tiled_loss(Tiles::Head))
                })
            }
            Self::Vit { layers } => {
                let variables = VarStore::new(device);
                let vit = Vit::new(&variables.root(), layers);
                let loss = move |batch| Autocast::BFloat16.scope(device, || vit.loss(batch));
                Trainee {
                    variables,
                    loss: Box::new(loss),
                }
            }
            Self::Unet => {
                let mut unet = Unet::new(device, 1);
                let variables = store_of(device, &unet.variables.trainable_variables());
                let loss = move |batch| {
                    unet.set_batch(batch);
                    Autocast::BFloat16.scope(device, || unet.loss())
                };
                Trainee {
                    variables,
                    loss: Box::new(loss),
                }
            }
            Self::Unfused { layers } => unfused(device, layers),
        }
    }
}

fn of_llama(mut llama: Llama, loss: impl Fn(&Llama) -> Tensor + 'static) -> Trainee {
    for weight in &llama.weights {
        let _ = weight.detach().normal_(0.0, FIRST_SPREAD);
    }
    Trainee {
        variables: store_of(llama.ids.device(), &llama.weights),
        loss: Box::new(move |length| {
            llama.draw_ids(length);
            loss(&llama)
        }),
    }
}

/// A store of those of the weights that need a gradient.
fn store_of(device: Device, weights: &[Tensor]) -> VarStore {
    let variables = VarStore::new(device);
    for (index, weight) in weights.iter().enumerate() {
        if weight.requires_grad() {
            let _ = variables
                .root()
                .add(&index.to_string(), weight.shallow_clone(), true);
        }
    }
    variables
}

fn unfused(device: Device, layers: usize) -> Trainee {
    const WIDTH: i64 = 768;

    #[checkpoint]
    fn forward(blocks: &[Block], mut hidden: Tensor) -> Tensor {
        for block in blocks {
            hidden = block.forward_t(&hidden, true);
        }
        hidden
    }

    let variables = VarStore::new(device);
    let block = |index| Block::new(&(variables.root() / index), WIDTH, 12);
    let blocks = Vec::from_iter((0..layers).map(block));
    let loss = move |batch| {
        let input = Tensor::randn([batch, 1024, WIDTH], (Kind::Float, device));
        forward(&blocks, input).square().mean(Kind::Float)
    };
    Trainee {
        variables,
        loss: Box::new(loss),
    }
}
