//! A step's peak, and what made it up.
//!
//! The runtime reads the device's memory whenever a step goes from one [`Stage`] to the next. The
//! highest reading is the peak. The runtime's own counts at that time then split it into parts.

use std::fmt;

use serde::Serialize;

use crate::base::site::SiteInfo;
use crate::base::size::size;

/// The most that a step added to its device's memory, from when its first region began.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PeakReport {
    /// All of it, which is the sum of the four parts.
    pub bytes: usize,
    /// When it came, such as "in backward, at `Encoder::forward.layers`".
    pub when: String,
    /// What the regions held or kept.
    pub held_bytes: usize,
    /// What a region was making, in forward or in replay.
    pub replay_bytes: usize,
    /// Gradients, and the workspaces of backward.
    pub gradient_bytes: usize,
    /// What code outside every region took, such as a loss head and its gradients.
    pub outside_bytes: usize,
    /// An estimate of the peak without checkpointing.
    pub plain_bytes: usize,
}

/// Where a step is.
#[derive(Clone, Copy, Default)]
pub(crate) enum Stage {
    Forward(&'static SiteInfo),
    /// Between regions, after the last one, or in backward before it reaches one.
    #[default]
    Outside,
    Backward(&'static SiteInfo),
}

/// The bytes that the runtime can account for at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct CountedBytes {
    /// What the regions hold or keep on the device.
    pub(crate) on_device: usize,
    /// What replay has made, and backward has not used yet.
    pub(crate) replayed: usize,
    /// What autograd saved, which the plain run would hold.
    pub(crate) saved: usize,
}

impl CountedBytes {
    fn of_runtime(self) -> usize {
        self.on_device + self.replayed
    }
}

/// A look at the device's memory at the end of a stage. Bytes count from the step's start.
pub(crate) struct Reading {
    pub(crate) stage: Stage,
    /// The most that was in use during the stage.
    pub(crate) highest: usize,
    /// What is in use at its end.
    pub(crate) current: usize,
    pub(crate) counted: CountedBytes,
}

/// Finds the highest of a step's readings.
#[derive(Default)]
pub(super) struct PeakTracker {
    last_counted: CountedBytes,
    /// What the user's own code had in memory when the step was last outside the regions.
    outside_bytes: usize,
    highest: Option<Highest>,
    plain_bytes: usize,
}

struct Highest {
    bytes: usize,
    stage: Stage,
    counted: CountedBytes,
    outside_bytes: usize,
}

impl PeakTracker {
    pub(super) fn add(&mut self, reading: &Reading) {
        let at_start = std::mem::replace(&mut self.last_counted, reading.counted);
        let mut counted = reading.counted;
        let mut like_plain = reading.highest;
        match reading.stage {
            // What forward kept for a while is gone by now, and the plain run is at its highest.
            Stage::Forward(_) => like_plain = reading.current,
            Stage::Outside => {
                self.outside_bytes = reading.current.saturating_sub(counted.of_runtime());
            }
            // Backward frees as it goes, so its peak may have come with the earlier counts.
            Stage::Backward(_) if at_start.of_runtime() > counted.of_runtime() => {
                counted = at_start
            }
            Stage::Backward(_) => {}
        }
        // The plain run has what autograd saved in place of all that the runtime has.
        let plain_bytes = (like_plain + counted.saved).saturating_sub(counted.of_runtime());
        self.plain_bytes = self.plain_bytes.max(plain_bytes);
        let highest = self.highest.as_ref();
        if highest.is_none_or(|highest| reading.highest > highest.bytes) {
            self.highest = Some(Highest {
                bytes: reading.highest,
                stage: reading.stage,
                counted,
                outside_bytes: self.outside_bytes,
            });
        }
    }

    pub(super) fn report(&self) -> Option<PeakReport> {
        const THE_REST: usize = usize::MAX;
        let highest = self.highest.as_ref()?;
        let (when, outside_bytes, replay_bytes) = match highest.stage {
            Stage::Forward(site) => (
                format!("in forward, at `{}`", site.name),
                highest.outside_bytes,
                THE_REST,
            ),
            Stage::Outside => ("outside the regions".to_owned(), THE_REST, 0),
            Stage::Backward(site) => (
                format!("in backward, at `{}`", site.name),
                highest.outside_bytes,
                highest.counted.replayed,
            ),
        };
        // The counts are not from the very moment of the peak, so each part gets at most what the
        // parts before it have left. The four then add up to the peak.
        let mut rest = highest.bytes;
        let mut take = |bytes: usize| {
            let part = bytes.min(rest);
            rest -= part;
            part
        };
        Some(PeakReport {
            bytes: highest.bytes,
            when,
            held_bytes: take(highest.counted.on_device),
            outside_bytes: take(outside_bytes),
            replay_bytes: take(replay_bytes),
            gradient_bytes: take(THE_REST),
            plain_bytes: self.plain_bytes,
        })
    }
}

impl fmt::Display for PeakReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, reached {}: {} held by regions, {} in a region's run or replay, {} of gradients and \
             workspaces, {} in unwrapped code",
            size(self.bytes),
            self.when,
            size(self.held_bytes),
            size(self.replay_bytes),
            size(self.gradient_bytes),
            size(self.outside_bytes),
        )
    }
}
