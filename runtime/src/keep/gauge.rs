//! Reads how much a step has added to a device's memory, without disturbing the user's meter.

use std::path::Path;

use tch_checkpoint_bridge::{self as bridge, Device, pooled_cpu_bytes, take_recent_cpu_peak};

use crate::base::host;

/// `peak = "auto"` leaves this share of the free memory to fragmentation and to the system.
const MARGIN_SHARE: usize = 12;

#[derive(Clone)]
pub(super) struct Gauge {
    pub(super) device: Device,
    /// The bytes that were in use when the step began.
    start: usize,
    /// The allocator's own peak at the last reading.
    allocator_peak: usize,
}

/// Bytes that a step has added.
#[derive(Clone, Copy)]
pub(super) struct Added {
    pub(super) now: usize,
    /// The most since the last reading.
    pub(super) highest: usize,
}

impl Gauge {
    /// Starts a gauge for a step that has added `added_bytes` already.
    pub(super) fn start(device: Device, added_bytes: usize) -> bridge::Result<Self> {
        if device.is_cpu() {
            take_recent_cpu_peak();
        }
        let usage = device.usage()?;
        Ok(Self {
            device,
            start: usage.current.saturating_sub(added_bytes),
            allocator_peak: usage.peak,
        })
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
        }
    }

    /// The most that the step can safely add in all.
    pub(super) fn available(&self) -> bridge::Result<usize> {
        let free = if self.device.is_cpu() {
            let unknown =
                || bridge::Error("the system does not say how much memory is free".into());
            host::free_bytes(Path::new("/")).ok_or_else(unknown)? + pooled_cpu_bytes()
        } else {
            self.device.free_bytes()?
        };
        let available = free + self.added(0);
        Ok(available - available / MARGIN_SHARE)
    }
}
