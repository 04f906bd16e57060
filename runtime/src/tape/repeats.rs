//! Whether a call gives the same bytes when it runs again.

use tch::{Kind, Tensor};
use tch_checkpoint_bridge::{Call, Device, unobserved};

use crate::base::error::Result;
use crate::op::{Operator, Repeats};

pub(super) fn repeats(operator: &Operator, call: &Call<'_>, device: Device) -> bool {
    let is_set = |argument| call.number_argument(argument).is_ok_and(|flag| flag != 0.0);
    match operator.repeats_on(device) {
        Repeats::Never => false,
        Repeats::Always => true,
        Repeats::Unless(argument) => !is_set(argument),
        Repeats::WhenAccumulating(argument) => is_set(argument),
        Repeats::WithoutSource => call.operands().len() == 2,
        // If the indices are not valid, the operator is about to say so itself.
        Repeats::WithDistinctIndices => {
            tch::get_num_threads() == 1
                || unobserved(|| has_distinct_indices(call)).unwrap_or(false)
        }
    }
}

/// Whether a call may add in another order when it runs again. Any kernel of an accelerator may.
pub(crate) fn may_race(operator: &Operator, call: &Call<'_>, device: Device) -> bool {
    if !device.is_cpu() {
        return true;
    }
    !repeats(operator, call, device) && tch::get_num_threads() > 1 && operator.races_on_the_cpu()
}

/// Whether each of an `index_put`'s indices selects another element, so that no two threads race.
fn has_distinct_indices(call: &Call<'_>) -> Result<bool> {
    let Some((_, target)) = call.operands().next() else {
        return Ok(false);
    };
    let mut indices = Vec::new();
    for (size, index) in target.shape().into_iter().zip(call.list_argument(1)) {
        if let Some(index) = index {
            indices.push((size, index.to_tensor()));
        }
    }
    let is_mask = |index: &Tensor| matches!(index.kind(), Kind::Bool | Kind::Uint8);
    if indices.iter().any(|(_, index)| is_mask(index)) {
        // One mask selects no element twice.
        return Ok(indices.len() == 1);
    }
    // Each tuple of indices becomes one number, as if the target were flat.
    let mut elements = Tensor::from_slice(&[0_i64]);
    for (size, index) in indices {
        elements = elements
            .f_mul_scalar(size)?
            .f_add(&index.f_remainder(size)?)?;
    }
    let (distinct, _) = elements.f_internal_unique(false, false)?;
    Ok(distinct.numel() == elements.numel())
}
