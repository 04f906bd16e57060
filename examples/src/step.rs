//! Measuring a training step, and comparing two of them bit for bit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tch::nn::VarStore;
use tch::{Cuda, Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;

/// One forward and backward pass.
pub struct Step {
    /// The loss.
    pub loss: f64,
    /// What it took.
    pub cost: Cost,
    /// What it computed.
    pub outcome: Outcome,
}

impl Step {
    /// Runs `forward` and the backward pass of the loss that it returns, from a random seed.
    pub fn run(variables: &VarStore, seed: i64, forward: impl FnOnce() -> Tensor) -> Self {
        tch::manual_seed(seed);
        let (loss, cost) = Cost::of_training(variables, forward);
        Self {
            loss: loss.double_value(&[]),
            cost,
            outcome: Outcome::capture(variables, &loss),
        }
    }
}

/// The time and memory of a step.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// From the start of forward to the end of backward.
    pub time: Duration,
    /// Bytes that forward left alive.
    pub held: usize,
    /// The activation peak: the most bytes alive beyond the parameters and their gradients.
    pub peak: usize,
}

impl Cost {
    /// Runs `forward`, and the backward pass if its loss has one. Gradients start from zero.
    pub fn of_training(variables: &VarStore, forward: impl FnOnce() -> Tensor) -> (Tensor, Self) {
        reset_gradients(variables);
        let device = variables.device();
        synchronize(device);
        let meter = Meter::start(device);
        let start = Instant::now();
        let loss = forward();
        let held = meter.held();
        if loss.requires_grad() {
            loss.backward();
        }
        synchronize(device);
        let time = start.elapsed();
        let peak = meter.peak();
        (loss.detach(), Self { time, held, peak })
    }
}

/// Allocates the gradients too, so that the first step's peak compares with later ones.
pub(crate) fn reset_gradients(variables: &VarStore) {
    for mut parameter in variables.trainable_variables() {
        if parameter.requires_grad() && !parameter.grad().defined() {
            parameter.sum(None).backward();
        }
        parameter.zero_grad();
    }
}

fn synchronize(device: Device) {
    if let Device::Cuda(index) = device {
        Cuda::synchronize(index as i64);
    }
}

/// All that checkpointing must leave as it is: the loss, gradients, buffers and random state.
pub struct Outcome(BTreeMap<String, Tensor>);

impl Outcome {
    /// Copies the outcome of the step that has just ended with `loss`.
    pub fn capture(variables: &VarStore, loss: &Tensor) -> Self {
        let next_random = Tensor::rand([4], (Kind::Float, variables.device()));
        let mut values = BTreeMap::from([
            ("the loss".to_owned(), loss.copy()),
            ("the next random number".to_owned(), next_random),
        ]);
        for (name, variable) in variables.variables() {
            if variable.requires_grad() {
                values.insert(format!("the gradient of {name}"), variable.grad().copy());
            } else {
                values.insert(name, variable.copy());
            }
        }
        Self(values)
    }

    /// The values, by name.
    pub fn values(&self) -> &BTreeMap<String, Tensor> {
        &self.0
    }

    /// Names a value that is not bit for bit the same in both.
    pub fn difference<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        let same = |name: &str| match (self.0.get(name), other.0.get(name)) {
            (Some(one), Some(another)) => same_bits(one, another),
            _ => false,
        };
        let mut names = self.0.keys().chain(other.0.keys()).map(String::as_str);
        names.find(|name| !same(name))
    }
}

/// Stricter than `Tensor::equal`, which takes 0 for -0 and no NaN for itself.
pub fn same_bits(one: &Tensor, other: &Tensor) -> bool {
    let bytes = |tensor: &Tensor| {
        let dense = Tensor::empty(tensor.size(), (tensor.kind(), tensor.device()));
        dense.shallow_clone().copy_(&tensor.detach());
        dense.view(-1).view_dtype(Kind::Uint8)
    };
    one.kind() == other.kind() && one.size() == other.size() && bytes(one).equal(&bytes(other))
}

/// Bytes as mebibytes.
pub fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
