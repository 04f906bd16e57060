//! One measurement for `driver/dry.py`, in a process whose caches are empty.

use std::any::Any;
use std::collections::BTreeMap;
use std::env;
use std::panic::{self, AssertUnwindSafe};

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
    /// The device's memory, in bytes.
    capacity: usize,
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

/// Prints the figures, or null if the device runs out of memory.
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
    set_capacity(request.capacity);
    Attention::Flash.choose();

    // A full device is an answer, so its panic prints nothing.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !is_out_of_memory(panic.payload()) {
            report(panic);
        }
    }));
    let measure = || {
        let all = Meter::start(DEVICE);
        let loss = request.shape.loss();
        let train = || json!(Figures::of_training(DEVICE, &loss));
        let mut figures = if request.checks {
            train()
        } else {
            without_routine_checks(train)
        };
        figures["resident"] = all.held().into();
        figures
    };
    match panic::catch_unwind(AssertUnwindSafe(measure)) {
        Ok(figures) => println!("{figures}"),
        Err(cause) if is_out_of_memory(&*cause) => println!("null"),
        Err(cause) => panic::resume_unwind(cause),
    }
    Ok(())
}

fn is_out_of_memory(panic_payload: &dyn Any) -> bool {
    let message = panic_payload.downcast_ref::<String>();
    message.is_some_and(|message| message.contains("CUDA out of memory"))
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
