//! Counts the bytes that libtorch's allocators hand out.

use std::sync::{LazyLock, Mutex, MutexGuard, Once, PoisonError};

use rustc_hash::FxHashMap;

use crate::{Device, Result, Usage, ffi};

#[derive(Default)]
struct CpuBlocks {
    sizes: FxHashMap<usize, usize>,
    usage: Usage,
}

fn cpu_blocks() -> MutexGuard<'static, CpuBlocks> {
    static BLOCKS: LazyLock<Mutex<CpuBlocks>> = LazyLock::new(Mutex::default);
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn note_allocation(address: usize, bytes: usize) {
    let mut blocks = cpu_blocks();
    blocks.sizes.insert(address, bytes);
    blocks.usage.current += bytes;
    blocks.usage.peak = blocks.usage.peak.max(blocks.usage.current);
}

pub(crate) fn note_release(address: usize) {
    let mut blocks = cpu_blocks();
    blocks.usage.current -= blocks.sizes.remove(&address).unwrap_or(0);
}

impl Device {
    /// The bytes in use. On the CPU, only those allocated since the first [`Device::reset_peak`].
    pub fn usage(self) -> Result<Usage> {
        if self.is_cpu() {
            return Ok(cpu_blocks().usage);
        }
        Ok(ffi::device_usage(self)?)
    }

    /// Lowers the peak to the bytes in use now.
    pub fn reset_peak(self) -> Result<()> {
        if !self.is_cpu() {
            return Ok(ffi::reset_device_peak(self)?);
        }
        static COUNTING: Once = Once::new();
        COUNTING.call_once(ffi::count_cpu_allocations);
        let usage = &mut cpu_blocks().usage;
        usage.peak = usage.current;
        Ok(())
    }
}
