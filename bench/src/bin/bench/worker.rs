//! Runs steps on request, so that the driver can interleave them with PyTorch's.

use std::collections::BTreeMap;
use std::io::stdin;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tch::{Device, Tensor};
use tch_checkpoint::{Config, Mode, Policy, last_step, set_mode};
use tch_checkpoint_bench::classifier::{Model, Shape};
use tch_checkpoint_cuda_check::{Likeness, PlainRuns};
use tch_checkpoint_examples::step::{Cost, Outcome};

#[derive(Deserialize)]
struct Request {
    code: Code,
    /// Policy options, as text.
    options: BTreeMap<String, String>,
    grad: bool,
    /// Whether to compare the step with the plain run.
    #[serde(default)]
    check: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Code {
    /// A loop with no trace of checkpointing.
    Plain,
    /// The checkpointed loop, switched off.
    Off,
    On,
}

#[derive(Serialize)]
struct Reply {
    seconds: f64,
    /// When the step ended by the system's clock, so that the driver can take off its own pauses.
    ended_at: f64,
    activation_peak: usize,
    /// The bytes that the sites held by the runtime's own account, which is what a budget bounds.
    held: usize,
    planning_seconds: f64,
    identical: Option<bool>,
}

/// What a checked step is compared with.
enum Reference {
    /// The CPU's kernels repeat themselves, so the timed step must equal this.
    One(Outcome),
    /// A GPU's deterministic kernels are slower, so one more step is run with them, and not timed.
    Several(PlainRuns),
}

/// Describes the model's plain step in one line, and then answers each request with one.
pub(crate) fn serve(shape: &Shape, device: Device) -> Result<()> {
    let model = Model::new(shape, device);
    model.rewind();
    let (loss, _) = Cost::of_training(&model.variables, || model.plain_loss());
    let reference = if device.is_cuda() {
        Reference::Several(PlainRuns::of(true, || {
            outcome_of(&model, || model.plain_loss())
        }))
    } else {
        Reference::One(Outcome::capture(&model.variables, &loss))
    };
    let summary = json!({
        "loss": loss.double_value(&[]),
        "gradient_norm": model.gradient_norm(),
        "resident_bytes": model.resident_bytes(),
    });
    println!("{summary}");

    // A variant keeps its configuration from round to round, as it would in a training run.
    let mut configs = BTreeMap::new();
    for line in stdin().lines() {
        let request: Request = serde_json::from_str(&line?).context("cannot read the request")?;
        let options = request.options.iter();
        let policy = Policy::parse(options.map(|(name, value)| (name.as_str(), value.as_str())))?;
        let config = configs
            .entry(request.options.clone())
            .or_insert(Config::new(policy));
        let reply = answer(&model, &request, config, &reference)?;
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}

fn answer(
    model: &Model,
    request: &Request,
    config: &Config,
    reference: &Reference,
) -> Result<Reply> {
    let is_on = request.code == Code::On;
    set_mode(if is_on { Mode::On } else { Mode::Off });
    model.rewind();
    let train = || Cost::of_training(&model.variables, || loss(model, request));
    let (loss, cost) = config.scope(train)?;
    let ended_at = SystemTime::UNIX_EPOCH.elapsed()?;

    let report = if is_on && request.grad {
        last_step()
    } else {
        Default::default()
    };
    let identical = match reference {
        _ if !(request.check && request.grad) => None,
        Reference::One(plain) => {
            let outcome = Outcome::capture(&model.variables, &loss);
            Some(plain.difference(&outcome).is_none())
        }
        Reference::Several(plain) => {
            let step = || outcome_of(model, || self::loss(model, request));
            let outcome = plain.alike(|| config.scope(step))?;
            Some(!matches!(plain.judge(&outcome), Likeness::Different(_)))
        }
    };
    Ok(Reply {
        seconds: cost.time.as_secs_f64(),
        ended_at: ended_at.as_secs_f64(),
        activation_peak: cost.peak,
        held: report.sites.iter().map(|site| site.held_bytes).sum(),
        planning_seconds: report.planning_time.as_secs_f64(),
        identical,
    })
}

fn outcome_of(model: &Model, forward: impl FnOnce() -> Tensor) -> Outcome {
    model.rewind();
    let (loss, _) = Cost::of_training(&model.variables, forward);
    Outcome::capture(&model.variables, &loss)
}

fn loss(model: &Model, request: &Request) -> Tensor {
    let _without_grad = (!request.grad).then(tch::no_grad_guard);
    match request.code {
        Code::Plain => model.plain_loss(),
        Code::Off | Code::On => model.checkpointed_loss(),
    }
}
