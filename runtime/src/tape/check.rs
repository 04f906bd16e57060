//! How much of a region's replay is compared with forward.

use tch_checkpoint_bridge::Dense;

/// Which of a region's saved tensors get a fingerprint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    Nothing,
    /// One on the CPU, after skipping this many. Elsewhere, comparing would stall the host.
    Sample(usize),
    /// The sample has been picked.
    Sampled,
    Everything,
}

impl Check {
    const REGIONS_PER_SAMPLE: usize = 31;
    const SAMPLE_POSITIONS: usize = 16;

    /// The check for a site's `region`th region, once its first step has been checked.
    pub(crate) fn routine(region: usize) -> Self {
        match region % Self::REGIONS_PER_SAMPLE {
            0 => Self::Sample(region / Self::REGIONS_PER_SAMPLE % Self::SAMPLE_POSITIONS),
            _ => Self::Nothing,
        }
    }

    pub(super) fn picks(&mut self, tensor: Dense<'_>) -> bool {
        match self {
            Self::Sample(0) if tensor.device().is_cpu() => *self = Self::Sampled,
            Self::Sample(skip) => {
                *skip = skip.saturating_sub(1);
                return false;
            }
            Self::Nothing | Self::Sampled => return false,
            Self::Everything => {}
        }
        true
    }
}
