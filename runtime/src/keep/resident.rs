//! The room that a bound on the process's resident size leaves for a step's tensors on the CPU.
//!
//! The gauge counts only tensors. The process also has its code, `malloc`'s holes, the kernels' buffers
//! and the pool's free pages. So the system is asked for the resident size as the step goes on, and
//! all that the gauge has not counted is taken off the room.

use std::path::Path;

use tch_checkpoint_bridge::{
    self as bridge, pooled_cpu_addresses, pooled_cpu_bytes, trim_cpu_pool,
};

use crate::base::host::{self, ProcessSize};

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

pub(super) struct ResidentBound {
    most_resident: usize,
    /// What `ulimit -v` allows.
    most_addresses: usize,
    /// What counted against the bound on the resident size when this was made.
    pub(super) taken_at_start: usize,
    bytes_until_reading: usize,
}

impl ResidentBound {
    /// The bound that the system sets, or else `total` if that is lower.
    pub(super) fn new(total: Option<usize>) -> bridge::Result<Self> {
        let unknown = || bridge::Error("the system does not say how much memory is free".into());
        let root = Path::new("/");
        let free = host::free_bytes(root).ok_or_else(unknown)?;
        let resident = ProcessSize::now().ok_or_else(unknown)?.resident;
        Ok(Self {
            most_resident: total.unwrap_or(usize::MAX).min(resident + free),
            most_addresses: host::address_limit(root).unwrap_or(usize::MAX),
            taken_at_start: taken(resident),
            bytes_until_reading: 0,
        })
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

/// How much of a resident size counts against the limit. The pool's free blocks can be given back.
fn taken(resident: usize) -> usize {
    resident.saturating_sub(pooled_cpu_bytes()) + UNCOUNTED_BYTES
}
