//! Reads how much a step has added to a device's memory, without disturbing the user's meter.

use tch_checkpoint_bridge::{self as bridge, Call, Dense, Device, Usage, take_recent_cpu_peak};

use crate::storage::writes::dense_operands;

#[derive(Clone)]
pub(super) struct Gauge {
    pub(super) device: Device,
    /// The bytes that were in use when the step began.
    pub(super) start: usize,
    /// The size of the first tensor that the step worked on, which stands for the size of its batch.
    pub(super) input_bytes: usize,
    /// The allocator's own peak at the last reading.
    allocator_peak: usize,
}

/// What a step's first operator on a device reads.
#[derive(Clone, Copy, Default)]
pub(crate) struct StepInput {
    /// A size that grows with the batch.
    bytes: usize,
    /// What the step has made before its first region, and so has added already.
    pub(crate) made_bytes: usize,
}

impl StepInput {
    pub(crate) fn of(call: &Call<'_>, device: Device) -> Self {
        let operands = || dense_operands(call).filter(|tensor| tensor.device() == device);
        let size = |tensor: Dense<'_>| tensor.storage().bytes();
        let made_bytes = operands()
            .filter(|tensor| tensor.has_history())
            .map(size)
            .max();
        // A first operator may be an embedding, whose token ids are its smallest operand.
        let bytes = made_bytes.or_else(|| operands().map(size).min());
        Self {
            bytes: bytes.unwrap_or(0),
            made_bytes: made_bytes.unwrap_or(0),
        }
    }
}

/// Bytes that a step has added.
#[derive(Clone, Copy)]
pub(super) struct Added {
    pub(super) now: usize,
    /// The most since the last reading.
    pub(super) highest: usize,
    /// The figures that these two come from.
    pub(super) usage: Usage,
}

impl Gauge {
    pub(super) fn start(device: Device, input: StepInput) -> bridge::Result<Self> {
        if device.is_cpu() {
            take_recent_cpu_peak();
        }
        let usage = device.usage()?;
        Ok(Self {
            device,
            start: usage.current.saturating_sub(input.made_bytes),
            input_bytes: input.bytes,
            allocator_peak: usage.peak,
        })
    }

    /// Goes on after a pause, before which the step had `added` so much. What has come since then,
    /// such as another optimiser's state, is not the step's.
    pub(super) fn resume(&mut self, added: usize) {
        let usage = self.device.usage().unwrap_or_default();
        self.start = self.start.max(usage.current.saturating_sub(added));
        self.allocator_peak = usage.peak;
    }

    /// What the step will have added after `coming_bytes` more.
    pub(super) fn added(&self, coming_bytes: usize) -> usize {
        let current = self.device.usage().unwrap_or_default().current;
        current
            .saturating_add(coming_bytes)
            .saturating_sub(self.start)
    }

    /// An accelerator shows what came and went since the last reading only if that was a new peak,
    /// because resetting its peak would spoil the user's own figures.
    pub(super) fn read(&mut self) -> Added {
        let usage = self.device.usage().unwrap_or_default();
        let highest = if self.device.is_cpu() {
            take_recent_cpu_peak()
        } else if usage.peak > self.allocator_peak {
            usage.peak
        } else {
            usage.current
        };
        self.allocator_peak = usage.peak;
        Added {
            now: usage.current.saturating_sub(self.start),
            highest: highest.saturating_sub(self.start),
            usage,
        }
    }
}
