//! A whole training run as users write one: AdamW, clipping, accumulation, evaluation, and batches
//! whose sizes change. `driver/dry_runs.py` compares such runs with PyTorch's.

mod model;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tch::nn::{AdamW, OptimizerConfig};
use tch::{Cuda, Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, Policy, last_step};
use tch_checkpoint_cuda_check::switches::{Attention, set_deterministic};
use tch_checkpoint_dry_cuda::{self as dry, Log};

pub use self::model::Model;

/// What to train, and how.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Run {
    /// The model.
    pub model: Model,
    /// Policy options, as text. If this is null, nothing is checkpointed.
    pub options: Option<BTreeMap<String, String>>,
    /// Dry CUDA's memory, in bytes. On a GPU this is null.
    pub capacity: Option<usize>,
    /// For each of the optimiser's steps, the sizes of the batches whose gradients it adds up.
    pub steps: Vec<Vec<i64>>,
    /// The size of a batch to evaluate after each step, if any.
    pub evaluated: Option<i64>,
    /// The last step's gradients are dropped only after forward, as tch's `backward_step` does.
    #[serde(default)]
    pub zeroes_late: bool,
    /// libtorch uses only kernels that repeat themselves, so that two runs can be compared.
    #[serde(default)]
    pub is_deterministic: bool,
    /// The gradients are only dropped, with no clipping and no optimiser.
    #[serde(default)]
    pub skips_optimiser: bool,
    /// The bytes in a second of dry CUDA's link, if that is not to be the usual one.
    #[serde(default)]
    pub link: Option<f64>,
}

/// How a run went.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Outcome {
    /// The steps that ran to their end.
    pub steps: Vec<StepFigures>,
    /// The most that was in use at once, in bytes, with the weights and the optimiser's state.
    pub peak: usize,
    /// The part of that which was there before the first step.
    pub model_bytes: usize,
    /// The most activations that one backward pass reported as offloaded, in bytes.
    pub offloaded_bytes: usize,
    /// A digest of the weights after the last step, if the run is deterministic.
    pub weights: Option<u64>,
    /// The warnings of each backward pass.
    pub warnings: Vec<String>,
    /// The out-of-memory error that ended it, if one did.
    pub error: Option<String>,
}

/// One of the optimiser's steps, with its batches and its evaluation.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct StepFigures {
    /// The time that it took. On dry CUDA, that is only the host's.
    pub seconds: f64,
    /// The loss of its last batch, which on dry CUDA is zero.
    pub loss: f64,
    /// Dry CUDA's log of it, which is empty on a GPU.
    pub log: Log,
}

impl Run {
    /// Trains on the first GPU. A process can do this once, since the allocator and the runtime remember.
    pub fn train(&self) -> Result<Outcome> {
        match &self.options {
            Some(options) => {
                let pairs = options
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.as_str()));
                Config::new(Policy::parse(pairs)?).install()?
            }
            None => Config::off().install()?,
        }
        if let Some(bytes) = self.capacity {
            dry::set_capacity(bytes);
        }
        if let Some(bytes_per_second) = self.link {
            dry::set_link(bytes_per_second);
        }
        Attention::Flash.choose();
        set_deterministic(self.is_deterministic);
        tch::manual_seed(0);
        let meter = Meter::start(Device::Cuda(0));
        let mut outcome = Outcome::default();
        outcome.error = out_of_memory_in(|| self.run_steps(&meter, &mut outcome)).err();
        outcome.peak = meter.peak();
        Ok(outcome)
    }

    fn run_steps(&self, meter: &Meter, outcome: &mut Outcome) {
        let sizes = self.steps.iter().flatten().chain(&self.evaluated);
        let mut trainee = self
            .model
            .build(Device::Cuda(0), sizes.copied().max().unwrap_or(1));
        let optimizer = AdamW::default().build(&trainee.variables, 1e-5);
        let mut optimizer = optimizer.expect("AdamW's defaults are valid");
        finish_step();
        outcome.model_bytes = meter.held();
        for batches in &self.steps {
            let start = Instant::now();
            let mut last_loss = 0.0;
            for (index, size) in batches.iter().enumerate() {
                let loss = (trainee.loss)(*size);
                if self.zeroes_late && index == 0 {
                    optimizer.zero_grad();
                }
                loss.backward();
                last_loss = loss.double_value(&[]);
                let report = last_step();
                let offloaded = report.sites.iter().map(|site| site.offloaded_bytes).sum();
                outcome.offloaded_bytes = outcome.offloaded_bytes.max(offloaded);
                outcome.warnings.extend(report.warnings);
            }
            if !self.skips_optimiser {
                optimizer.clip_grad_norm(1.0);
                optimizer.step();
            }
            if !self.zeroes_late {
                optimizer.zero_grad();
            }
            if let Some(size) = self.evaluated {
                drop(tch::no_grad(|| (trainee.loss)(size)));
            }
            let log = finish_step();
            let seconds = start.elapsed().as_secs_f64();
            outcome.steps.push(StepFigures {
                seconds,
                loss: last_loss,
                log,
            });
        }
        if self.is_deterministic {
            outcome.weights = Some(digest(&trainee.variables.trainable_variables()));
        }
    }
}

impl Outcome {
    /// The floating-point operations of all of its steps.
    pub fn operations(&self) -> u64 {
        self.steps
            .iter()
            .map(|step| step.log.operations.total())
            .sum()
    }
}

/// Depends on each bit of the weights, and on its place. It needs little of the device's memory.
fn digest(weights: &[Tensor]) -> u64 {
    // A chunk's sum of 16-bit words times their places fits 64 bits.
    const CHUNK: i64 = 1 << 22;
    let mut hasher = DefaultHasher::new();
    for weight in weights {
        let words = weight.detach().reshape(-1).view_dtype(Kind::Int16);
        for chunk in words.split(CHUNK, 0) {
            let options = (Kind::Int64, chunk.device());
            let places = Tensor::arange_start(1, chunk.size()[0] + 1, options);
            let sum = (places * chunk).sum(Kind::Int64);
            sum.int64_value(&[]).hash(&mut hasher);
        }
    }
    hasher.finish()
}

fn finish_step() -> Log {
    Cuda::synchronize(0);
    if dry::is_present() {
        dry::take_log()
    } else {
        Log::default()
    }
}

/// Runs `body`. A full device is an answer, so tch's panic for that becomes an error and prints nothing.
pub fn out_of_memory_in<T>(body: impl FnOnce() -> T) -> Result<T, String> {
    fn message_of(payload: &dyn std::any::Any) -> Option<&String> {
        let message = payload.downcast_ref::<String>();
        message.filter(|message| message.contains("CUDA out of memory"))
    }
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if message_of(panic.payload()).is_none() {
            usual(panic);
        }
    }));
    panic::catch_unwind(AssertUnwindSafe(body)).map_err(|cause| match message_of(&*cause) {
        Some(message) => message.clone(),
        None => panic::resume_unwind(cause),
    })
}
