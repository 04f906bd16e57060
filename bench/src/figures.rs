//! The figures of a training step on dry CUDA.

use serde::Serialize;
use tch::{Cuda, Device, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint_dry_cuda::{Log, take_log};

/// What one training step asked of a device. Sizes are in bytes.
#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    /// What forward left alive.
    pub held: usize,
    /// The most that was alive at once, beyond what was alive before the step.
    pub peak: usize,
    /// Dry CUDA's log of the step. Its last wait is the one that ends the step.
    #[serde(flatten)]
    pub log: Log,
}

impl Figures {
    /// Runs two steps and measures the second, since the first also allocates the gradients and
    /// checks each site's replay.
    pub fn of_training(device: Device, loss: impl Fn() -> Tensor) -> Self {
        Self::of_step(device, &loss);
        Self::of_step(device, &loss)
    }

    /// Measures one forward and backward pass.
    pub fn of_step(device: Device, loss: impl FnOnce() -> Tensor) -> Self {
        let meter = Meter::start(device);
        take_log();
        let loss = loss();
        let held = meter.held();
        loss.backward();
        drop(loss);
        if let Device::Cuda(index) = device {
            Cuda::synchronize(index as i64);
        }
        Self {
            held,
            peak: meter.peak(),
            log: take_log(),
        }
    }
}
