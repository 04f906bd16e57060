//! One step's gauges and `peak` limits, which all of its regions share.

use std::sync::Arc;

use tch_checkpoint_bridge::{self as bridge, CpuCounting, Device};
use tch_checkpoint_policy::Peak;

use super::gauge::{Gauge, StepInput};
use super::peak::PeakLimit;
use crate::base::lock::{Lock, STEP};
use crate::base::site::SiteInfo;
use crate::report::{CountedBytes, PeakOutcome, Reading, Stage};
use crate::storage::account::{ByteCounts, Column};

#[derive(Default)]
pub(crate) struct StepMemory(Lock<Devices, STEP>);

#[derive(Default)]
struct Devices {
    /// One for each device, from the step's first operator there. A device may keep no figures.
    gauges: Vec<(Device, bridge::Result<Gauge>)>,
    /// The CPU's gauge needs this during forward and backward, and a limit needs it in between too.
    counting: Option<CpuCounting>,
    limits: Vec<LimitOfStep>,
    stage: Stage,
}

struct LimitOfStep {
    option: Peak,
    first_site: &'static SiteInfo,
    limit: Arc<PeakLimit>,
}

impl Devices {
    fn gauge(&mut self, device: Device, input: StepInput) -> &bridge::Result<Gauge> {
        let known = self.gauges.iter().position(|(own, _)| *own == device);
        let index = known.unwrap_or_else(|| {
            if device.is_cpu() {
                self.counting = Some(CpuCounting::begin());
            }
            self.gauges.push((device, Gauge::start(device, input)));
            self.gauges.len() - 1
        });
        &self.gauges[index].1
    }
}

impl StepMemory {
    /// Starts a gauge on `device` unless there is one.
    pub(super) fn watch(&self, device: Device, input: StepInput) {
        self.0.lock().gauge(device, input);
    }

    /// The limit that all of the step's regions with this `peak` share on a device.
    pub(super) fn limit(
        &self,
        device: Device,
        option: Peak,
        site: &'static SiteInfo,
    ) -> bridge::Result<Arc<PeakLimit>> {
        let mut devices = self.0.lock();
        let is_same = |known: &&LimitOfStep| known.option == option && known.limit.device == device;
        if let Some(known) = devices.limits.iter().find(is_same) {
            return Ok(known.limit.clone());
        }
        let gauge = devices.gauge(device, StepInput::default()).clone()?;
        let limit = PeakLimit::new(option, gauge)?;
        devices.limits.push(LimitOfStep {
            option,
            first_site: site,
            limit: limit.clone(),
        });
        Ok(limit)
    }

    /// Forgets a forward that was dropped, so that the next one is measured from its own start.
    pub(crate) fn reset(&self) {
        *self.0.lock() = Devices::default();
    }

    pub(crate) fn set_in_backward(&self, is_in_backward: bool) {
        let mut devices = self.0.lock();
        for known in &devices.limits {
            known.limit.set_in_backward(is_in_backward);
        }
        let watches_cpu = devices.gauges.iter().any(|(device, _)| device.is_cpu());
        let is_read = is_in_backward || !devices.limits.is_empty();
        devices.counting = (watches_cpu && is_read).then(CpuCounting::begin);
    }

    /// Backward has ended. A step that failed may never have fitted, so later ones learn nothing from it.
    pub(crate) fn end(&self, succeeded: bool) -> Vec<PeakOutcome> {
        let mut outcomes = Vec::new();
        for known in &self.0.lock().limits {
            let used = known.limit.used();
            if succeeded {
                known.limit.teach_later_steps();
            }
            outcomes.push(PeakOutcome {
                option: known.option,
                site: known.first_site,
                used,
                was_exhausted: known.limit.was_exhausted(),
            });
        }
        outcomes
    }

    /// Ends the step's present stage, and reads its last accelerator's memory, or else the CPU's.
    pub(crate) fn enter_stage(
        &self,
        next: Stage,
        bytes: &ByteCounts,
        replayed_bytes: usize,
    ) -> Option<Reading> {
        let devices = &mut *self.0.lock();
        let stage = std::mem::replace(&mut devices.stage, next);
        let (_, gauge) = devices
            .gauges
            .iter_mut()
            .max_by_key(|(device, _)| !device.is_cpu())?;
        let gauge = gauge.as_mut().ok()?;
        let added = gauge.read();
        let mut highest = added.highest;
        for LimitOfStep { limit, .. } in &devices.limits {
            if limit.device != gauge.device {
                continue;
            }
            let (need, highest_of_step) = (limit.take_uncached_need(), limit.highest_added());
            if need > 0 && matches!(stage, Stage::Outside) {
                // A loss head fills the same limit as the regions did, so the gauge sees no new peak.
                highest = (need + bytes.of(Column::Kept)).min(highest_of_step);
            }
        }
        Some(Reading {
            stage,
            highest,
            current: added.now,
            counted: CountedBytes {
                on_device: bytes.on_device(),
                replayed: replayed_bytes,
                saved: bytes.of(Column::Saved),
            },
        })
    }
}
