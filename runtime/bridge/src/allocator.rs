//! The bytes that libtorch's allocators hand out, and the CPU's allocator.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::cpu_pool::{Block, Pool, step};
use crate::{Device, DeviceMemory, Error, Result, Usage, ffi};

struct CpuBlocks {
    /// The pool's blocks that are in use, by their address.
    pooled: FxHashMap<usize, Pooled>,
    /// The size of each block from libtorch's own allocator, by its address.
    unpooled: FxHashMap<usize, usize>,
    pool: Pool,
    usage: Usage,
    recent_peak: usize,
}

struct Pooled {
    /// The size that was asked for.
    bytes: usize,
    block: Block,
}

static CPU_BLOCKS: Mutex<CpuBlocks> = Mutex::new(CpuBlocks {
    pooled: FxHashMap::with_hasher(FxBuildHasher),
    unpooled: FxHashMap::with_hasher(FxBuildHasher),
    pool: Pool::new(),
    usage: Usage {
        current: 0,
        peak: 0,
        reserved: 0,
        freed: 0,
        retries: 0,
    },
    recent_peak: 0,
});
static BEFORE_ALLOCATION: OnceLock<fn(usize)> = OnceLock::new();
static IS_POOLED: AtomicBool = AtomicBool::new(false);
/// How many [`CpuCounting`]s there are.
static COUNTERS: AtomicUsize = AtomicUsize::new(0);
/// Whether `fork` made this process.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

fn cpu_blocks() -> MutexGuard<'static, CpuBlocks> {
    CPU_BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn with_pool(action: impl FnOnce(&mut Pool)) {
    action(&mut cpu_blocks().pool);
}

impl CpuBlocks {
    fn count(&mut self, bytes: usize) {
        self.usage.current += bytes;
        self.usage.peak = self.usage.peak.max(self.usage.current);
        self.recent_peak = self.recent_peak.max(self.usage.current);
    }
}

/// If this is false, an allocation goes straight to libtorch's allocator, and so does its release.
pub(crate) fn is_counting() -> bool {
    COUNTERS.load(Relaxed) > 0
}

/// The observer takes locks, which in a forked process may belong to a thread that is gone. So there
/// it hears only of a thread that trains.
pub(crate) fn is_forked_bystander() -> bool {
    IS_FORKED.load(Relaxed) && step::access().is_none()
}

/// The address of a block, or zero if libtorch's allocator is to make it.
pub(crate) fn take_block(bytes: usize) -> usize {
    Error::catch_or(0, || {
        let access = step::access();
        if let Some(before) = BEFORE_ALLOCATION.get()
            && !is_forked_bystander()
        {
            before(bytes);
        }
        let Some(access) = access.filter(|_| IS_POOLED.load(Relaxed)) else {
            return 0;
        };
        let mut cpu = cpu_blocks();
        let Some(block) = cpu.pool.take(bytes, access) else {
            return 0;
        };
        let address = block.address();
        cpu.pooled.insert(address, Pooled { bytes, block });
        cpu.count(bytes);
        address
    })
}

pub(crate) fn note_allocation(address: usize, bytes: usize) {
    Error::catch_or((), || {
        let mut cpu = cpu_blocks();
        cpu.unpooled.insert(address, bytes);
        cpu.count(bytes);
    });
}

/// Says whether the block is from [`take_block`]. If not, libtorch's allocator is to free it.
pub(crate) fn give_block(address: usize) -> bool {
    // After a panic it is safer to leak the block than to hand it to the wrong allocator.
    Error::catch_or(true, || {
        let mut cpu = cpu_blocks();
        if let Some(Pooled { bytes, block }) = cpu.pooled.remove(&address) {
            cpu.usage.current -= bytes;
            cpu.pool.give_back(block);
            return true;
        }
        // What was allocated while nothing counted is not listed.
        cpu.usage.current -= cpu.unpooled.remove(&address).unwrap_or(0);
        false
    })
}

/// An allocation has failed. Says whether the pool gave anything back, so that it may work now.
pub(crate) fn empty_pool() -> bool {
    cpu_blocks().pool.empty()
}

/// While one of these exists, [`Device::usage`] counts the CPU's allocations on every thread. That adds
/// 2% to the time of small operators, so outside a step it happens only for a meter or a limit.
pub struct CpuCounting(());

impl CpuCounting {
    /// Begins to count, unless that has begun already.
    pub fn begin() -> Self {
        wrap_cpu_allocator();
        COUNTERS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for CpuCounting {
    fn drop(&mut self) {
        COUNTERS.fetch_sub(1, Relaxed);
    }
}

fn wrap_cpu_allocator() {
    static FIRST_TIME: Once = Once::new();
    FIRST_TIME.call_once(|| {
        lock_across_forks();
        ffi::count_cpu_allocations();
    });
}

/// A child of `fork` has only the thread that called it. If another had the lock at that moment,
/// the child's first tensor would wait for ever. So the caller takes the lock first, as `malloc`
/// does, and both processes release it.
fn lock_across_forks() {
    thread_local!(static GUARD: Cell<Option<MutexGuard<'static, CpuBlocks>>> = const { Cell::new(None) });

    extern "C" fn lock() {
        GUARD.try_with(|guard| guard.set(Some(cpu_blocks()))).ok();
    }
    extern "C" fn unlock() {
        GUARD.try_with(|guard| guard.set(None)).ok();
    }
    extern "C" fn unlock_in_child() {
        IS_FORKED.store(true, Relaxed);
        unlock();
    }
    // SAFETY: the three functions last as long as the process, and none of them can panic.
    unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock_in_child)) };
}

/// From now on, `before` hears of each counted allocation on the CPU, and a step's may be `pooled`.
pub fn manage_cpu_allocations(before: fn(usize), pooled: bool) {
    wrap_cpu_allocator();
    if BEFORE_ALLOCATION.set(before).is_ok() {
        IS_POOLED.store(pooled, Relaxed);
    }
}

/// The most bytes in use on the CPU since the last call.
pub fn take_recent_cpu_peak() -> usize {
    let cpu = &mut *cpu_blocks();
    std::mem::replace(&mut cpu.recent_peak, cpu.usage.current)
}

/// The bytes that the CPU's pool has for reuse, which the system counts as taken.
pub fn pooled_cpu_bytes() -> usize {
    cpu_blocks().pool.warm_bytes()
}

/// The addresses that the CPU's pool has for reuse, with or without memory behind them.
pub fn pooled_cpu_addresses() -> usize {
    cpu_blocks().pool.free_addresses()
}

/// Has the CPU's pool give the system all but this much of what it has for reuse.
pub fn trim_cpu_pool(bytes: usize) {
    cpu_blocks().pool.release_down_to(bytes);
}

/// Gives the free pages between `malloc`'s blocks back to the system. Only glibc keeps them.
pub fn trim_malloc() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes `malloc`'s own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The settings of the accelerators' allocators, as in `PYTORCH_ALLOC_CONF`.
pub fn allocator_settings() -> Result<String> {
    Ok(ffi::allocator_settings()?)
}

/// Replaces those settings. libtorch resets some of those that are left out.
pub fn set_allocator_settings(settings: &str) -> Result<()> {
    Ok(ffi::set_allocator_settings(settings)?)
}

impl Device {
    /// The bytes in use. On the CPU, only those allocated under a [`CpuCounting`].
    pub fn usage(self) -> Result<Usage> {
        if self.is_cpu() {
            return Ok(cpu_blocks().usage);
        }
        Ok(ffi::device_usage(self)?)
    }

    /// An accelerator's memory.
    pub fn memory(self) -> Result<DeviceMemory> {
        Ok(ffi::device_memory(self)?)
    }

    /// Has an accelerator's allocator give its free blocks back to the device. The host waits.
    pub fn empty_cache(self) -> Result<()> {
        Ok(ffi::empty_device_cache(self)?)
    }

    /// Has libtorch unpin the host memory that it has cached for this kind of accelerator, as far as
    /// no queued copy uses it. The host waits. It needs [`can_unpin`].
    pub fn empty_pinned_cache(self) -> Result<()> {
        Ok(ffi::empty_pinned_cache(self)?)
    }

    /// Lowers the peak to the bytes in use now. The CPU's allocations are counted from then on.
    pub fn reset_peak(self) -> Result<()> {
        if !self.is_cpu() {
            return Ok(ffi::reset_device_peak(self)?);
        }
        static FOR_GOOD: OnceLock<CpuCounting> = OnceLock::new();
        FOR_GOOD.get_or_init(CpuCounting::begin);
        let usage = &mut cpu_blocks().usage;
        usage.peak = usage.current;
        Ok(())
    }
}

/// Whether this release of libtorch can give pinned memory back to the system.
pub fn can_unpin() -> bool {
    ffi::can_unpin()
}
