//! Makes room on an accelerator before each operator, since its allocator gives no notice.

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Call, Device, Layout, Storage};

use super::peak::{PeakLimit, limits_an_accelerator, limits_in_force, make_room};
use crate::op::Operator;
use crate::storage::writes::dense_operands;

/// Blocks up to this size come from a pool of their own, to which no larger hole is of use.
const SMALL_BLOCK_BYTES: usize = 1 << 20;

/// A step that has taken less than this share of what was free finds a block for anything.
const UNCROWDED_SHARE: usize = 4;

/// Makes room for what a call is estimated to allocate, if a `peak` is in force on its accelerator.
pub(crate) fn reserve_for_call(operator: &Operator, call: &Call<'_>) {
    if !limits_an_accelerator() {
        return;
    }
    let device = match call.device() {
        Ok(device) if !device.is_cpu() => device,
        _ => return,
    };
    let layouts = Vec::from_iter(dense_operands(call).map(|tensor| tensor.layout()));
    let result_bytes = if operator.returns_new_tensors {
        call.result_bytes()
    } else {
        Some(0)
    };
    let bytes = operator.most_bytes(&layouts, result_bytes);
    // Attention's results cannot be asked for, and are no larger than its operands.
    let largest_operand = || layouts.iter().map(Layout::bytes).max();
    reserve(
        device,
        bytes,
        result_bytes.or_else(largest_operand).unwrap_or(0),
    );
}

/// Makes room for `bytes` on any device. On an accelerator, it then evicts until the allocator has
/// those bytes in blocks of `block_bytes`, for which the holes that eviction left may be too small.
pub(crate) fn reserve(device: Device, bytes: usize, block_bytes: usize) {
    make_room(device, bytes);
    if device.is_cpu() || !limits_an_accelerator() {
        return;
    }
    let limits = limits_in_force(device);
    let Some(any_limit) = limits.first() else {
        return;
    };
    let in_use = || device.usage().unwrap_or_default().current;
    if limits.iter().all(|limit| may_try(limit, bytes)) {
        // The trial of a small block comes on top of `bytes`, so it must fit into each margin.
        let margins = limits.iter().map(|limit| limit.margin());
        let small_bytes = margins.fold(SMALL_BLOCK_BYTES, usize::min);
        while !can_allocate(device, bytes, block_bytes, small_bytes) {
            // A failed trial waits for the device, so a whole block is freed before the next one.
            let target = in_use().saturating_sub(block_bytes);
            if !any_limit.evict() {
                break;
            }
            while in_use() > target && any_limit.evict() {}
        }
    }
    for limit in &limits {
        let mut fragmentation = limit.fragmentation.lock();
        if fragmentation.should_empty_cache(in_use(), bytes, block_bytes) {
            // If this fails, the step may still fit with its holes.
            device.empty_cache().ok();
            break;
        }
    }
}

/// `bytes` may be more than the kernel takes, and a trial of them raises the peak. So there is no
/// trial while the device is far from full, nor one that would itself break the limit.
fn may_try(limit: &PeakLimit, bytes: usize) -> bool {
    let is_crowded = limit.added(bytes) > limit.available_bytes / UNCROWDED_SHARE;
    bytes > 0 && is_crowded && !limit.is_short_of(bytes)
}

/// Tries to allocate `bytes` in blocks of `block_bytes`, and one small block. It frees them again.
fn can_allocate(device: Device, bytes: usize, block_bytes: usize, small_bytes: usize) -> bool {
    let mut sizes = SmallVec::<[usize; 4]>::new();
    if block_bytes > SMALL_BLOCK_BYTES {
        for start in (0..bytes).step_by(block_bytes) {
            sizes.push(block_bytes.min(bytes - start));
        }
    }
    sizes.push(small_bytes);
    let blocks = sizes
        .into_iter()
        .map(|size| Storage::allocate(device, size));
    blocks.collect::<Result<SmallVec<[_; 4]>, _>>().is_ok()
}
