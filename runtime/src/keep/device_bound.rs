//! What bounds the memory of a step's device: an accelerator's capacity, or the process's resident size.

use tch_checkpoint_bridge::{self as bridge, Usage};

use super::allocator;
use super::gauge::Gauge;
use super::resident::ResidentBound;

/// Optional values leave at least this share of a device's room to fragmentation and to workspaces. It
/// is a first guess that costs little time, and [`margins`](super::margins) widens it where it is wrong.
const FIRST_MARGIN_SHARE: usize = 12;
/// On an accelerator they also leave this much, however small the room. CUDA's allocator wastes part of
/// a page of 20 MiB at each end of each hole. Without this, one random run in fifty on dry CUDA lost cuts.
const LEAST_ACCELERATOR_MARGIN_BYTES: usize = 1 << 30;

pub(super) enum DeviceBound {
    /// The device does not say what it has, or is a CPU under a sized `peak`.
    Unknown,
    Resident(ResidentBound),
    Accelerator(AcceleratorBound),
}

pub(super) struct AcceleratorBound {
    capacity: usize,
    /// The allocator's count of retries when the step began.
    retries: usize,
    /// Under a total, the allocator gives its free blocks back once it has more than this.
    most_reserved: usize,
}

impl DeviceBound {
    /// What the device has, or the `total` if that is less.
    pub(super) fn new(gauge: &Gauge, total: Option<usize>) -> bridge::Result<Self> {
        if gauge.device.is_cpu() {
            return Ok(Self::Resident(ResidentBound::new(total)?));
        }
        let most_reserved = total.unwrap_or(usize::MAX);
        Ok(Self::Accelerator(AcceleratorBound {
            capacity: allocator::capacity(gauge.device)?.min(most_reserved),
            retries: gauge.device.usage()?.retries,
            most_reserved,
        }))
    }

    /// What the step could add if none of the device were wasted.
    pub(super) fn room(&self, gauge: &Gauge) -> usize {
        match self {
            Self::Unknown => usize::MAX,
            Self::Resident(bound) => gauge.added(bound.room_left()),
            Self::Accelerator(bound) => bound.capacity.saturating_sub(gauge.start),
        }
    }

    /// What optional values leave free of this `room`, unless earlier steps have shown that to be too little.
    pub(super) fn first_margin(&self, room: usize) -> usize {
        let share = room / FIRST_MARGIN_SHARE;
        match self {
            Self::Unknown => 0,
            Self::Resident(bound) => share.max(bound.least_margin()),
            Self::Accelerator(_) => share.max(LEAST_ACCELERATOR_MARGIN_BYTES),
        }
    }
}

impl AcceleratorBound {
    /// Whether the device has too little left for the allocator to be sure of `bytes` more.
    pub(super) fn is_nearly_reserved(&self, usage: Usage, bytes: usize) -> bool {
        usage.reserved.saturating_add(bytes) > self.capacity
    }

    /// Whether the allocator has had to give free blocks back during the step, to get a new one.
    pub(super) fn has_retried(&self, usage: Usage) -> bool {
        usage.retries > self.retries
    }

    pub(super) fn is_over_total(&self, usage: Usage) -> bool {
        usage.reserved > self.most_reserved
    }

    /// The allocator has given back what it could. Asking it again is of no use until it has grown.
    pub(super) fn note_emptied(&mut self, usage: Usage) {
        self.most_reserved = usage.reserved.max(self.capacity);
    }
}
