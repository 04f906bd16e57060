//! Who has which addresses. A device's are only numbers, so a model of any size takes no memory.

use std::collections::BTreeMap;
use std::env;

use tch_checkpoint_dry_cuda::DEVICES;

/// Far above any address of the host's.
const FIRST_ADDRESS: usize = 0x0d << 56;
const ADDRESSES_OF_A_DEVICE: usize = 1 << 52;
pub(crate) const PAGE: usize = 2 << 20;

/// Ranges of addresses that do not overlap.
#[derive(Default)]
pub(crate) struct Ranges {
    lengths: BTreeMap<usize, usize>,
    total: usize,
}

impl Ranges {
    pub(crate) fn insert(&mut self, start: usize, bytes: usize) {
        self.remove(start);
        self.lengths.insert(start, bytes);
        self.total += bytes;
    }

    /// Returns the range's length.
    pub(crate) fn remove(&mut self, start: usize) -> Option<usize> {
        let bytes = self.lengths.remove(&start)?;
        self.total -= bytes;
        Some(bytes)
    }

    /// The bytes from this address to the end of its range.
    pub(crate) fn rest(&self, address: usize) -> Option<usize> {
        let (start, bytes) = self.lengths.range(..=address).next_back()?;
        (start + bytes)
            .checked_sub(address)
            .filter(|rest| *rest > 0)
    }

    pub(crate) fn total(&self) -> usize {
        self.total
    }
}

pub(crate) struct Memory {
    /// Of each device.
    pub(crate) capacity: usize,
    pub(crate) reserved: [Ranges; DEVICES],
    /// The parts of those that libtorch's allocator has given to tensors.
    pub(crate) tensors: Ranges,
    pub(crate) pinned: Ranges,
    /// The most that the system lets the process pin.
    pub(crate) pinnable: usize,
    /// The one kind of value that is followed, through copies too: how often each of cuDNN's
    /// dropout states has been drawn from, by its address.
    pub(crate) draws: BTreeMap<usize, u64>,
    /// No address is used twice, so a stale one is never taken for a tensor's.
    used: usize,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            capacity: bytes_from_environment("DRY_CUDA_GIB").unwrap_or(80 << 30),
            reserved: Default::default(),
            tensors: Ranges::default(),
            pinned: Ranges::default(),
            pinnable: bytes_from_environment("DRY_CUDA_PIN_GIB").unwrap_or(usize::MAX),
            draws: BTreeMap::new(),
            used: 0,
        }
    }
}

/// The bytes of a variable that counts in GiB.
fn bytes_from_environment(variable: &str) -> Option<usize> {
    let Ok(gibibytes) = env::var(variable).ok()?.parse::<f64>() else {
        panic!("{variable} must be a number");
    };
    Some((gibibytes * f64::from(1 << 30)) as usize)
}

impl Memory {
    /// Says whether the system allowed it.
    pub(crate) fn pin(&mut self, address: usize, bytes: usize) -> bool {
        let fits = bytes <= self.pinnable.saturating_sub(self.pinned.total());
        if fits {
            self.pinned.insert(address, bytes);
        }
        fits
    }

    pub(crate) fn free_bytes(&self, device: usize) -> usize {
        self.capacity.saturating_sub(self.reserved[device].total())
    }

    pub(crate) fn reserve(&mut self, device: usize, bytes: usize) -> Option<usize> {
        if bytes > self.free_bytes(device) {
            return None;
        }
        let address = self.take_addresses(device, bytes);
        self.reserved[device].insert(address, bytes);
        Some(address)
    }

    /// The start of a range of a device's addresses, which have no memory behind them.
    pub(crate) fn take_addresses(&mut self, device: usize, bytes: usize) -> usize {
        let address = FIRST_ADDRESS + device * ADDRESSES_OF_A_DEVICE + self.used;
        self.used += bytes.next_multiple_of(PAGE);
        address
    }
}

/// The device that an address is on, or none for the host.
pub(crate) fn device_of(address: usize) -> Option<usize> {
    let device = address.checked_sub(FIRST_ADDRESS)? / ADDRESSES_OF_A_DEVICE;
    (device < DEVICES).then_some(device)
}
