//! A step's use of its devices: its bounds, and its peak with what made that up.

use std::sync::Arc;

use tch_checkpoint_bridge::{self as bridge, Device};
use tch_checkpoint_policy::Peak;

use super::bound::Bound;
use super::gauge::Gauge;
use crate::base::site::SiteInfo;

/// Where a step was between two readings.
#[derive(Clone, Copy, Default)]
pub(crate) enum Stage {
    Forward(&'static SiteInfo),
    /// Between regions, after the last, or in backward before it reaches one.
    #[default]
    Outside,
    Backward(&'static SiteInfo),
}

/// The bytes that the runtime can account for at a reading.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known {
    pub(crate) held: usize,
    /// The part of that which is there by choice.
    pub(crate) kept: usize,
    pub(crate) replayed: usize,
    pub(crate) saved: usize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Highest {
    pub(crate) bytes: usize,
    pub(crate) stage: Stage,
    pub(crate) known: Known,
    /// What was neither held nor in a region when the last one ended.
    pub(crate) outside: usize,
    /// The plain run's peak, which has what was saved in place of what was held and replayed.
    pub(crate) plain_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// One for each device, from the step's first operator there. The last accelerator's is read.
    gauges: Vec<(Device, bridge::Result<Gauge>)>,
    pub(crate) bounds: Vec<(Peak, &'static SiteInfo, Arc<Bound>)>,
    stage: Stage,
    before: Known,
    outside: usize,
    /// The most that code outside the regions took of a bound on an accelerator.
    pub(crate) needed_outside: usize,
    pub(crate) highest: Option<Highest>,
}

impl Usage {
    /// A new gauge counts `inputs` bytes, which forward has made already, as added.
    pub(crate) fn gauge(&mut self, device: Device, inputs: usize) -> bridge::Result<Gauge> {
        let known = self.gauges.iter().position(|(own, _)| *own == device);
        let index = known.unwrap_or_else(|| {
            self.gauges.push((device, Gauge::start(device, inputs)));
            self.gauges.len() - 1
        });
        self.gauges[index].1.clone()
    }

    /// The bound that all of the step's regions with this `peak` share on a device.
    pub(crate) fn bound(
        &mut self,
        device: Device,
        peak: Peak,
        site: &'static SiteInfo,
    ) -> bridge::Result<Arc<Bound>> {
        let mut known = self.bounds.iter();
        if let Some((.., bound)) = known.find(|(own, _, it)| *own == peak && it.device == device) {
            return Ok(bound.clone());
        }
        let gauge = self.gauge(device, 0)?;
        let limit = match peak {
            Peak::Bytes(bytes) => usize::try_from(bytes).unwrap_or(usize::MAX),
            _ => gauge.available()?,
        };
        let bound = Bound::new(gauge, limit);
        self.bounds.push((peak, site, bound.clone()));
        Ok(bound)
    }

    pub(super) fn set_in_backward(&self, is_in_backward: bool) {
        for (.., bound) in &self.bounds {
            bound.set_in_backward(is_in_backward);
        }
    }

    /// Ends one stage, with what is known now, and begins the `next`.
    pub(super) fn read(&mut self, now: Known, next: Stage) {
        let stage = std::mem::replace(&mut self.stage, next);
        let before = std::mem::replace(&mut self.before, now);
        let gauges = self
            .gauges
            .iter_mut()
            .max_by_key(|(device, _)| !device.is_cpu());
        let Some((_, Ok(gauge))) = gauges else { return };
        let mut bytes = gauge.read();
        let bounds = self
            .bounds
            .iter()
            .filter(|(.., bound)| bound.device == gauge.device);
        let foreseen = bounds
            .map(|(.., bound)| (bound.take_foreseen(), bound.highest()))
            .max();
        if matches!(stage, Stage::Outside) {
            // A loss head fills the same bound as the regions did, and so sets no new peak.
            if let Some((needed @ 1.., highest)) = foreseen {
                bytes = (needed + now.kept).min(highest);
                self.needed_outside = self
                    .needed_outside
                    .max(needed.saturating_sub(now.held - now.kept));
            }
            self.outside = gauge.added(0).saturating_sub(now.held + now.replayed);
        }
        let total = |known: &Known| known.held + known.replayed;
        let known = match stage {
            Stage::Backward(_) => std::cmp::max_by_key(before, now, total),
            _ => now,
        };
        let highest = self.highest.get_or_insert_default();
        // In forward, what was kept for a while is gone by now, and the plain run is at its highest.
        let now = if matches!(stage, Stage::Forward(_)) {
            gauge.added(0)
        } else {
            bytes
        };
        let plain = (now + known.saved).saturating_sub(known.held + known.replayed);
        highest.plain_bytes = highest.plain_bytes.max(plain);
        if bytes > highest.bytes {
            *highest = Highest {
                bytes,
                stage,
                known,
                outside: self.outside,
                ..*highest
            };
        }
    }
}
