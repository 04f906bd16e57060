//! The bytes that libtorch's allocators hand out, and the CPU's allocator.

use std::sync::{LazyLock, Mutex, MutexGuard, Once, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use crate::mapped::{Mapping, Mappings, SMALLEST_BYTES};
use crate::{Device, Error, Result, Usage, ffi};

#[derive(Default)]
struct CpuBlocks {
    /// Without a mapping, a block is from libtorch's own allocator.
    blocks: FxHashMap<usize, (usize, Option<Mapping>)>,
    mappings: Option<Mappings>,
    usage: Usage,
    recent_peak: usize,
}

static BEFORE_ALLOCATION: OnceLock<fn(usize)> = OnceLock::new();

fn cpu_blocks() -> MutexGuard<'static, CpuBlocks> {
    static BLOCKS: LazyLock<Mutex<CpuBlocks>> = LazyLock::new(Mutex::default);
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl CpuBlocks {
    fn add(&mut self, address: usize, bytes: usize, mapping: Option<Mapping>) {
        self.blocks.insert(address, (bytes, mapping));
        self.usage.current += bytes;
        self.usage.peak = self.usage.peak.max(self.usage.current);
        self.recent_peak = self.recent_peak.max(self.usage.current);
    }
}

/// The address of a block, or zero if libtorch's allocator is to make it.
pub(crate) fn take_block(bytes: usize) -> usize {
    if let Some(before) = BEFORE_ALLOCATION.get() {
        let run = || {
            before(bytes);
            Ok(())
        };
        // A panic has been printed, and has nowhere to go.
        Error::catch(run).ok();
    }
    if bytes < SMALLEST_BYTES {
        return 0;
    }
    let mut cpu = cpu_blocks();
    let mapping = cpu
        .mappings
        .as_mut()
        .and_then(|mappings| mappings.take(bytes));
    let address = mapping.as_ref().map_or(0, Mapping::address);
    if mapping.is_some() {
        cpu.add(address, bytes, mapping);
    }
    address
}

pub(crate) fn note_allocation(address: usize, bytes: usize) {
    cpu_blocks().add(address, bytes, None);
}

/// Says whether the block is from [`take_block`].
pub(crate) fn give_block(address: usize) -> bool {
    let cpu = &mut *cpu_blocks();
    let (bytes, mapping) = cpu.blocks.remove(&address).unwrap_or_default();
    cpu.usage.current -= bytes;
    let mapped = cpu.mappings.as_mut().zip(mapping);
    mapped
        .map(|(mappings, mapping)| mappings.give(mapping))
        .is_some()
}

fn count_cpu_allocations() {
    static COUNTING: Once = Once::new();
    COUNTING.call_once(ffi::count_cpu_allocations);
}

/// From now on, `before` hears of each allocation on the CPU, and large ones may be `pooled`.
pub fn manage_cpu_allocations(before: fn(usize), pooled: bool) {
    count_cpu_allocations();
    if BEFORE_ALLOCATION.set(before).is_ok() && pooled {
        cpu_blocks().mappings = Some(Mappings::default());
    }
}

/// The most bytes in use on the CPU since the last call.
pub fn take_recent_cpu_peak() -> usize {
    let cpu = &mut *cpu_blocks();
    std::mem::replace(&mut cpu.recent_peak, cpu.usage.current)
}

/// The bytes that the CPU's pool has for reuse, which the system counts as taken.
pub fn pooled_cpu_bytes() -> usize {
    cpu_blocks()
        .mappings
        .as_ref()
        .map_or(0, Mappings::free_bytes)
}

impl Device {
    /// The bytes in use. On the CPU, only those allocated since counting began.
    pub fn usage(self) -> Result<Usage> {
        if self.is_cpu() {
            return Ok(cpu_blocks().usage);
        }
        Ok(ffi::device_usage(self)?)
    }

    /// The bytes that an accelerator could still hand out.
    pub fn free_bytes(self) -> Result<usize> {
        Ok(ffi::device_free_bytes(self)?)
    }

    /// Has an accelerator's allocator give its free blocks back to the device. The host waits.
    pub fn empty_cache(self) -> Result<()> {
        Ok(ffi::empty_device_cache(self)?)
    }

    /// Lowers the peak to the bytes in use now.
    pub fn reset_peak(self) -> Result<()> {
        if !self.is_cpu() {
            return Ok(ffi::reset_device_peak(self)?);
        }
        count_cpu_allocations();
        let usage = &mut cpu_blocks().usage;
        usage.peak = usage.current;
        Ok(())
    }
}
