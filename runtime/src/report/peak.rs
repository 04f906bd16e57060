//! A step's peak, and what made it up.

use std::fmt;

use crate::base::error::size;
use crate::storage::usage::{Highest, Stage};

/// The most that a step added to its device's memory, from when its first region began.
#[derive(Clone, Debug, Default)]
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

impl From<Highest> for PeakReport {
    fn from(highest: Highest) -> Self {
        let mut rest = highest.bytes;
        let mut take = |bytes: usize| {
            let part = bytes.min(rest);
            rest -= part;
            part
        };
        let held_bytes = take(highest.known.held);
        let (when, replay, outside) = match highest.stage {
            Stage::Forward(site) => (
                format!("in forward, at `{}`", site.name),
                usize::MAX,
                highest.outside,
            ),
            Stage::Outside => ("outside the regions".to_owned(), 0, usize::MAX),
            Stage::Backward(site) => (
                format!("in backward, at `{}`", site.name),
                highest.known.replayed,
                highest.outside,
            ),
        };
        Self {
            bytes: highest.bytes,
            when,
            held_bytes,
            outside_bytes: take(outside),
            replay_bytes: take(replay),
            gradient_bytes: take(usize::MAX),
            plain_bytes: highest.plain_bytes,
        }
    }
}

impl fmt::Display for PeakReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}: {} held, {} in a region's run or replay, {} of gradients and workspaces, {} \
             outside the regions",
            size(self.bytes),
            self.when,
            size(self.held_bytes),
            size(self.replay_bytes),
            size(self.gradient_bytes),
            size(self.outside_bytes),
        )
    }
}
