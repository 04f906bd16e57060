//! The room that a bound on the process's resident size leaves for a step's tensors on the CPU.
//!
//! The gauge counts only tensors. The process also has its code, `malloc`'s holes, the kernels' buffers
//! and the pool's free pages. So the system is asked for the resident size as the step goes on, and
//! all that the gauge has not counted is taken off the room.
//!
//! Code outside the regions, such as a loss, frees its tensors into `malloc`'s holes, which can grow to
//! several times its own peak. Once they take a real share of the room, they are given back to the system.

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tch_checkpoint_bridge::{
    self as bridge, Device, pooled_cpu_addresses, pooled_cpu_bytes, trim_cpu_pool, trim_malloc,
};

use crate::base::host::{self, ProcessSize};
use crate::report::PeakUse;

/// The system is asked again once this share of the room that was left has been allocated. Until then
/// the process cannot have grown by more, and asking takes some tens of microseconds.
const SHARE_BETWEEN_READINGS: usize = 4;
/// With next to no room left, it is still not asked more often than this.
const LEAST_BYTES_BETWEEN_READINGS: usize = 1 << 20;
/// This is left for what a kernel takes without asking libtorch's allocator, as MKL does for a large
/// product. It is a round figure, with which the tests' runs and a pretrained decoder stay under a total.
const UNCOUNTED_BYTES: usize = 24 << 20;
/// Under `ulimit -v`, a tensor that finds no addresses is tried again, but a small object that finds
/// none ends the process. This many are left for those, which is room for a tape of over ten thousand operators.
const SPARE_ADDRESSES: usize = 16 << 20;
/// Optional values also leave room for `malloc` to give a new thread its own 64 MiB of addresses.
const ADDRESSES_OF_A_THREAD: usize = 64 << 20;
/// `malloc` is not trimmed for less than this, which is a third of the margin for uncounted bytes.
const LEAST_TRIMMED_BYTES: usize = 8 << 20;

/// What [`other_bytes`] was after `malloc` was last trimmed. Any growth beyond it may be freed memory
/// that `malloc` still keeps.
static OTHER_BYTES_WHEN_TRIMMED: AtomicUsize = AtomicUsize::new(0);

pub(super) struct ResidentBound {
    most_resident: usize,
    /// What `ulimit -v` allows.
    most_addresses: usize,
    bytes_until_reading: usize,
    at_start: ProcessSize,
    /// The highest resident size that the step's readings have found.
    highest_reading: Cell<usize>,
}

impl ResidentBound {
    /// The bound that the system sets, or else `total` if that is lower.
    pub(super) fn new(total: Option<usize>) -> bridge::Result<Self> {
        let unknown = || bridge::Error("the system does not say how much memory is free".into());
        let root = Path::new("/");
        let free = host::free_bytes(root).ok_or_else(unknown)?;
        let size = ProcessSize::now().ok_or_else(unknown)?;
        let most_resident = total.unwrap_or(usize::MAX).min(size.resident + free);
        let at_start = without_holes(size, most_resident);
        Ok(Self {
            most_resident,
            most_addresses: host::address_limit(root).unwrap_or(usize::MAX),
            bytes_until_reading: 0,
            highest_reading: Cell::new(at_start.resident),
            at_start,
        })
    }

    /// Compares the process's real resident size with the limit. The runtime aims below the limit, so
    /// a step that runs out of room may still have met it.
    pub(super) fn used(&self) -> PeakUse {
        let mut highest_bytes = self.highest_reading.get();
        // The system keeps the exact peak of the whole process, which is this step's peak only if it
        // has risen since the step began.
        if let Some(size) = ProcessSize::now()
            && size.highest_resident > self.at_start.highest_resident
        {
            highest_bytes = size.highest_resident;
        }
        PeakUse {
            taken_bytes: self.at_start.resident,
            allowed_bytes: self.most_resident,
            highest_bytes,
        }
    }

    /// What optional values leave free in any case.
    pub(super) fn least_margin(&self) -> usize {
        if self.most_addresses == usize::MAX {
            0
        } else {
            ADDRESSES_OF_A_THREAD
        }
    }

    /// What tensors can still take, from the pool or from the system.
    pub(super) fn room_left(&self) -> usize {
        let Some(size) = ProcessSize::now() else {
            return usize::MAX;
        };
        let highest = self.highest_reading.get().max(size.resident);
        self.highest_reading.set(highest);
        let size = without_holes(size, self.most_resident);
        let resident = taken(size.resident);
        let addresses = size.addresses.saturating_sub(pooled_cpu_addresses()) + SPARE_ADDRESSES;
        let room = self.most_resident.saturating_sub(resident);
        room.min(self.most_addresses.saturating_sub(addresses))
    }

    /// Counts an allocation, and says whether it is time to ask the system again.
    pub(super) fn is_reading_due(&mut self, coming_bytes: usize) -> bool {
        self.bytes_until_reading = self.bytes_until_reading.saturating_sub(coming_bytes);
        self.bytes_until_reading == 0
    }

    /// Allocations may not fit the pool's free pages, so those must leave room for the coming one, and
    /// for all others until the next reading.
    pub(super) fn trim_pool(&mut self, coming_bytes: usize) {
        let room = self.room_left().saturating_sub(coming_bytes);
        self.bytes_until_reading = LEAST_BYTES_BETWEEN_READINGS.max(room / SHARE_BETWEEN_READINGS);
        trim_cpu_pool(room.saturating_sub(self.bytes_until_reading));
    }
}

/// Trims `malloc` if its holes may take a large share of the room, and returns the size after that.
fn without_holes(size: ProcessSize, most_resident: usize) -> ProcessSize {
    let growth = other_bytes(&size).saturating_sub(OTHER_BYTES_WHEN_TRIMMED.load(Relaxed));
    let room = most_resident.saturating_sub(taken(size.resident));
    if growth < LEAST_TRIMMED_BYTES.max(room / SHARE_BETWEEN_READINGS) {
        return size;
    }
    trim_malloc();
    let size = ProcessSize::now().unwrap_or(size);
    OTHER_BYTES_WHEN_TRIMMED.store(other_bytes(&size), Relaxed);
    size
}

/// The resident bytes that are neither in counted tensors nor in the pool.
fn other_bytes(size: &ProcessSize) -> usize {
    let tensor_bytes = Device::CPU.usage().unwrap_or_default().current;
    size.resident
        .saturating_sub(tensor_bytes + pooled_cpu_bytes())
}

/// How much of a resident size counts against the limit. The pool's free blocks can be given back.
fn taken(resident: usize) -> usize {
    resident.saturating_sub(pooled_cpu_bytes()) + UNCOUNTED_BYTES
}
