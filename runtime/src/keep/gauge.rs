//! Reads how much a step has added to a device's memory, without disturbing the user's meter.

use std::path::Path;

use tch_checkpoint_bridge::{self as bridge, Device, pooled_cpu_bytes, take_recent_cpu_peak};

use crate::base::host;

/// `peak = "auto"` leaves this share of the free memory to fragmentation and to the system.
const MARGIN_SHARE: usize = 12;

#[derive(Clone)]
pub(crate) struct Gauge {
    pub(crate) device: Device,
    start: usize,
    /// The allocator's own peak at the last reading.
    peak: usize,
}

impl Gauge {
    pub(super) fn start(device: Device, added: usize) -> bridge::Result<Self> {
        if device.is_cpu() {
            take_recent_cpu_peak();
        }
        let usage = device.usage()?;
        Ok(Self {
            device,
            start: usage.current.saturating_sub(added),
            peak: usage.peak,
        })
    }

    /// What the step will have added after `coming` more bytes.
    pub(super) fn added(&self, coming: usize) -> usize {
        let current = self.device.usage().unwrap_or_default().current;
        current.saturating_add(coming).saturating_sub(self.start)
    }

    /// The most that it had added since the last reading. An accelerator shows what came and went
    /// in between only if that was a new peak.
    pub(super) fn read(&mut self) -> usize {
        if self.device.is_cpu() {
            return take_recent_cpu_peak().saturating_sub(self.start);
        }
        let usage = self.device.usage().unwrap_or_default();
        let is_new = std::mem::replace(&mut self.peak, usage.peak) < usage.peak;
        (if is_new { usage.peak } else { usage.current }).saturating_sub(self.start)
    }

    /// The most that the step can safely add in all.
    pub(super) fn available(&self) -> bridge::Result<usize> {
        let unknown = || bridge::Error("the system does not say how much memory is free".into());
        let free = match self.device.is_cpu() {
            true => host::free_bytes(Path::new("/")).ok_or_else(unknown)? + pooled_cpu_bytes(),
            false => self.device.free_bytes()?,
        };
        let available = free + self.added(0);
        Ok(available - available / MARGIN_SHARE)
    }
}
