//! One measurement for `driver/dry.py`, in a process whose caches are empty.

use std::collections::BTreeMap;
use std::env;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use tch::{Device, Tensor};
use tch_checkpoint::__private::without_routine_checks;
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, Policy};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_bench::classifier::{self, Model};
use tch_checkpoint_bench::llama::{Llama, Tiles, Tuning};
use tch_checkpoint_bench::unet::Unet;
use tch_checkpoint_cuda_check::switches::{Attention, Autocast};
use tch_checkpoint_dry_cuda::set_capacity;

const DEVICE: Device = Device::Cuda(0);

#[derive(Deserialize)]
struct Request {
    shape: Shape,
    /// Policy options, as text. If this is null, nothing is checkpointed.
    options: Option<BTreeMap<String, String>>,
    /// Whether replay is compared with forward, as it is for every user.
    checks: bool,
}

#[derive(Deserialize)]
#[serde(tag = "architecture", rename_all = "snake_case")]
enum Shape {
    Llama3 {
        tuning: Tuning,
        length: i64,
        tiles: Option<Tiles>,
    },
    Unet {
        batch: i64,
    },
    #[serde(untagged)]
    Classifier(classifier::Shape),
}

/// Prints the figures of a step on a device that holds whatever it is asked for.
fn main() -> Result<()> {
    tch_checkpoint::load_cuda();
    let request = env::args().nth(1).context("expected a request as JSON")?;
    let request: Request = serde_json::from_str(&request).context("cannot read the request")?;
    let config = match &request.options {
        Some(options) => {
            let pairs = options.iter();
            let pairs = pairs.map(|(name, value)| (name.as_str(), value.as_str()));
            Config::new(Policy::parse(pairs)?)
        }
        None => Config::off(),
    };
    config.install()?;
    set_capacity(4 << 40);
    Attention::Flash.choose();

    let all = Meter::start(DEVICE);
    let loss = request.shape.loss();
    let train = || json!(Figures::of_training(DEVICE, &loss));
    let mut figures = if request.checks {
        train()
    } else {
        without_routine_checks(train)
    };
    figures["resident"] = all.held().into();
    println!("{figures}");
    Ok(())
}

impl Shape {
    /// Builds the model, and returns its forward pass.
    fn loss(&self) -> Box<dyn Fn() -> Tensor> {
        match *self {
            Self::Llama3 {
                tuning,
                length,
                tiles,
            } => {
                let llama = Llama::new(DEVICE, tuning, length);
                match tiles {
                    Some(tiles) => Box::new(move || llama.tiled_loss(tiles)),
                    None => Box::new(move || llama.loss()),
                }
            }
            Self::Unet { batch } => {
                let unet = Unet::new(DEVICE, batch);
                Box::new(move || Autocast::BFloat16.scope(DEVICE, || unet.loss()))
            }
            Self::Classifier(ref shape) => {
                let model = Model::new(shape, DEVICE);
                Box::new(move || Autocast::BFloat16.scope(DEVICE, || model.checkpointed_loss()))
            }
        }
    }
}
