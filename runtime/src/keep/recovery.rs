//! Frees memory after an allocation has failed, so that the work can be tried again.
//!
//! No estimate foresees every workspace, or how an allocator's free memory is divided. So the limit of
//! `peak` is only the first defence, and this is the second. Optional values go first, and essential
//! ones only if an attempt fails with no optional value left. So what a run with every layer
//! checkpointed would hold is the last thing to go.

use tch_checkpoint_bridge::Device;

use super::allocator::capacity;
use super::evictable::{Evictable, Holding};
use super::peak::{in_force, with_limits};
use crate::base::size::size;
use crate::base::trace::trace;

/// Each failure makes the host wait, so at least this much goes if it costs only time. It is several
/// of the pages of 20 MiB in which CUDA's allocator maps memory.
const LEAST_OPTIONAL_BYTES: usize = 128 << 20;

/// Evicts for an allocation of `wanted_bytes`, whose work has failed so many times. Says whether
/// another attempt could succeed.
pub(crate) fn free_memory(device: Device, wanted_bytes: usize, attempts: usize) -> bool {
    let Some(evictable) = Evictable::find(device) else {
        return false;
    };
    trace!("an allocation of {} has failed", size(wanted_bytes));
    with_limits(device, |limits| {
        let optional_bytes = wanted_bytes
            .max(LEAST_OPTIONAL_BYTES)
            .saturating_mul(attempts);
        let has_freed_optional = free(device, optional_bytes, || evictable.caches.evict_optional());
        let move_lasting = || {
            let Some(bytes) = evictable.reclaim(Holding::Lasting) else {
                return false;
            };
            for limit in in_force(limits) {
                limit.note_lasting_gone(bytes);
            }
            true
        };
        let has_moved = !has_freed_optional
            && free(device, optional_bytes, || {
                evictable.move_essential() || move_lasting()
            });
        let has_freed_essential = !has_freed_optional
            && !has_moved
            && free(device, missing_bytes(device, wanted_bytes), || {
                evictable.drop_essential()
            });
        if !has_freed_optional && !has_moved && !has_freed_essential {
            // Another thread or another process may have freed something meanwhile.
            return attempts == 1;
        }
        let mut is_in_a_step = false;
        for limit in in_force(limits) {
            limit.note_failure(has_freed_essential);
            is_in_a_step = true;
        }
        // A graph has outlived a backward pass, and its values were in the optimiser's way.
        if !is_in_a_step && let Some(latest) = limits.last() {
            latest.note_failure(false);
            latest.teach_later_steps();
        }
        true
    })
}

/// Evicts until `bytes` have been freed, and says whether anything was evicted.
fn free(device: Device, bytes: usize, evict: impl Fn() -> bool) -> bool {
    let in_use = || device.usage().unwrap_or_default().current;
    let target = in_use().saturating_sub(bytes.max(1));
    let has_evicted = evict();
    while in_use() > target && evict() {}
    has_evicted
}

/// The part of the wanted bytes that the device itself cannot give.
fn missing_bytes(device: Device, wanted_bytes: usize) -> usize {
    if device.is_cpu() {
        return wanted_bytes;
    }
    let reserved = device.usage().unwrap_or_default().reserved;
    let free = capacity(device).unwrap_or(0).saturating_sub(reserved);
    wanted_bytes.saturating_sub(free)
}
