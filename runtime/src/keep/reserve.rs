//! Makes room on an accelerator before each operator, since its allocator gives no notice.

use tch_checkpoint_bridge::{Call, Layout};

use crate::op::Operator;
use crate::storage::bound::{binds_an_accelerator, make_room_on_accelerator};

pub(super) fn make_room_for(operator: &Operator, call: &Call<'_>) {
    if !binds_an_accelerator() {
        return;
    }
    let Some(device) = call.device().ok().filter(|device| !device.is_cpu()) else {
        return;
    };
    let operands = call.operands().filter_map(|(_, tensor)| tensor.dense());
    let layouts = Vec::from_iter(operands.map(|tensor| tensor.layout()));
    let layouts: Vec<&Layout> = layouts.iter().collect();
    let results = match operator.returns_new_tensors {
        true => call.result_bytes(),
        false => Some(0),
    };
    let bytes = operator.most_bytes(&layouts, results);
    // Attention's results cannot be asked for, and are no larger than its operands.
    let largest = || layouts.iter().map(|layout| layout.bytes()).max();
    make_room_on_accelerator(device, bytes, results.or_else(largest).unwrap_or(0));
}
