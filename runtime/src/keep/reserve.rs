//! Makes room on an accelerator before each operator, since its allocator gives no notice.

use tch_checkpoint_bridge::{Call, Device, Layout, RawTensor, Storage};

use super::peak::{guards_an_accelerator, in_force, limits_an_accelerator, make_room, with_limits};
use super::room::Need;
use crate::op::Operator;
use crate::storage::writes::dense_operands;

/// CUDA's allocator has a separate pool for blocks of up to 1 MiB. A block of half that size comes from
/// that pool, and leaves room there for an operator's small results.
const SMALL_BLOCK_BYTES: usize = 512 << 10;
/// That allocator asks the device for up to 20 MiB more than a large block, and 2 MiB for a small one.
const ROUNDING_BYTES: usize = 22 << 20;

/// Room has been made for a call, which has yet to show what it really takes.
pub(crate) struct Reservation {
    device: Device,
    layouts: Vec<Layout>,
    result_bytes: Option<usize>,
}

/// Prepares a call for an accelerator that has a `peak`.
pub(crate) fn reserve_for_call(operator: &Operator, call: &mut Call<'_>) -> Option<Reservation> {
    if !guards_an_accelerator() {
        return None;
    }
    let device = call.device().ok().filter(|device| !device.is_cpu())?;
    if operator.can_repeat() {
        call.allow_repeat();
    }
    if !limits_an_accelerator() {
        return None;
    }
    let layouts = Vec::from_iter(dense_operands(call).map(|tensor| tensor.layout()));
    let result_bytes = if operator.returns_new_tensors {
        call.result_bytes()
    } else {
        Some(0)
    };
    reserve(device, operator, &layouts, result_bytes);
    call.measure_temporaries(device);
    Some(Reservation {
        device,
        layouts,
        result_bytes,
    })
}

impl Reservation {
    /// Learns from the call, which has run.
    pub(crate) fn end(self, operator: &Operator, call: &Call<'_>) {
        let bytes = call.temporary_bytes();
        let mut unforeseen_bytes = bytes;
        if self.result_bytes.is_none() {
            let results = call.results().filter_map(RawTensor::dense);
            let made: usize = results.map(|result| result.storage().bytes()).sum();
            unforeseen_bytes += made.saturating_sub(operator.guess_result_bytes(&self.layouts));
        }
        operator.note_workspace(&self.layouts, self.result_bytes, unforeseen_bytes);
        if bytes == 0 {
            return;
        }
        with_limits(self.device, |limits| {
            for limit in in_force(limits) {
                limit.note_temporaries(bytes);
            }
        });
    }
}

/// Makes room for an operator with these operands, and with results of this size if that is known.
pub(crate) fn reserve(
    device: Device,
    operator: &Operator,
    operands: &[Layout],
    result_bytes: Option<usize>,
) {
    // Attention's results cannot be asked for, and are about as large as its first operand.
    let first_operand = || operands.first().map(Layout::bytes);
    let least = result_bytes.or_else(first_operand).unwrap_or(0);
    let most = operator.most_bytes(operands, result_bytes).max(least);
    make_room(device, Need { least, most });
    if !operator.can_repeat() {
        allocate_ahead(
            device,
            least + operator.seen_workspace(operands, result_bytes),
        );
    }
}

/// An operator that writes cannot be tried again, so its allocations must not fail. On a device that
/// is nearly full, they are therefore made and freed beforehand, which can be tried again. The
/// allocator keeps those blocks, and hands them to the operator.
fn allocate_ahead(device: Device, bytes: usize) {
    if bytes == 0 {
        return;
    }
    let usage = device.usage().unwrap_or_default();
    let may_fail = with_limits(device, |limits| {
        let rounded_bytes = bytes.saturating_add(ROUNDING_BYTES);
        in_force(limits).any(|limit| limit.is_nearly_reserved(usage, rounded_bytes))
    });
    if may_fail {
        // If these fail for good, the operator is about to say so itself.
        drop([bytes, SMALL_BLOCK_BYTES].map(|bytes| Storage::allocate(device, bytes)));
    }
}
