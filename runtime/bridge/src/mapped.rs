//! Large blocks of host memory, each mapped on its own and reused by size.
//!
//! `malloc` keeps what checkpointing frees, in holes that later tensors do not fit, so the process
//! stays large. Giving each block back at once is as small, but doubles a step's time in page faults.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

pub(crate) const SMALLEST_BYTES: usize = 64 << 10;
/// Free blocks stay while all blocks together are at most this share of the most ever in use.
const MOST_PERCENT: usize = 115;

/// Pages that are unmapped when it is dropped.
pub(crate) struct Mapping {
    address: usize,
    bytes: usize,
}

impl Mapping {
    fn new(bytes: usize) -> Option<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the system chooses the address, so no memory that is in use changes.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::PRIVATE) };
        let address = start.ok()?.expose_provenance();
        Some(Self { address, bytes })
    }

    pub(crate) fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut::<c_void>(self.address);
        // SAFETY: `new` mapped these pages, and libtorch has given them back.
        unsafe { munmap(start, self.bytes) }.ok();
    }
}

#[derive(Default)]
pub(crate) struct Mappings {
    /// By the order in which they were freed.
    free: BTreeMap<u64, Mapping>,
    by_size: BTreeSet<(usize, u64)>,
    freed: u64,
    free_bytes: usize,
    used_bytes: usize,
    most_used_bytes: usize,
}

impl Mappings {
    pub(crate) fn take(&mut self, bytes: usize) -> Option<Mapping> {
        // Sixteen sizes to each doubling. Pages that are never touched take no memory.
        let bytes = bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 4))?;
        let warmest = self
            .by_size
            .range((bytes, 0)..=(bytes, u64::MAX))
            .next_back();
        let mapping = match warmest.copied() {
            Some((_, number)) => self.remove(number),
            None => Mapping::new(bytes),
        }?;
        self.used_bytes += bytes;
        self.most_used_bytes = self.most_used_bytes.max(self.used_bytes);
        while self.used_bytes + self.free_bytes > self.most_used_bytes / 100 * MOST_PERCENT
            && let Some(&oldest) = self.free.keys().next()
        {
            self.remove(oldest);
        }
        Some(mapping)
    }

    pub(crate) fn give(&mut self, mapping: Mapping) {
        self.used_bytes -= mapping.bytes;
        self.free_bytes += mapping.bytes;
        self.freed += 1;
        self.by_size.insert((mapping.bytes, self.freed));
        self.free.insert(self.freed, mapping);
    }

    pub(crate) fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    fn remove(&mut self, number: u64) -> Option<Mapping> {
        let mapping = self.free.remove(&number)?;
        self.by_size.remove(&(mapping.bytes, number));
        self.free_bytes -= mapping.bytes;
        Some(mapping)
    }
}
