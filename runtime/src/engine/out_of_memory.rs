//! What happens when an allocation fails: another attempt if that can help, and else an error that says why.

use tch_checkpoint_bridge::{
    self as bridge, Call, Device, OutOfMemory, Storage, current_backward_id,
};
use tch_checkpoint_policy::parse_size;

use super::context::thread_census;
use crate::keep::allocator::{capacity, has_fixed_segments};
use crate::keep::evictable::is_host_full;
use crate::keep::recovery::free_memory;
use crate::op::Operator;
use crate::report::{ADVICE_LEAD, Shortage};
use crate::step::census::{Census, bytes_in_use};
use crate::storage::writes::dense_operands;

/// Succeeds if the work is to be run again.
pub(super) fn handle(failure: &OutOfMemory<'_>) -> bridge::Result<()> {
    let as_it_is = || bridge::Error(failure.message.to_owned());
    // The work failed inside other work, which has given up already.
    if failure.message.contains(ADVICE_LEAD) {
        return Err(as_it_is());
    }
    let (lead, wanted_bytes) =
        size_after(failure.message, "ried to allocate ").ok_or_else(as_it_is)?;
    if let Some(device) = failure.device
        && failure.can_repeat
        && free_memory(device, wanted_bytes, failure.attempts)
    {
        return Ok(());
    }
    let shortage = describe(failure, wanted_bytes).ok_or_else(as_it_is)?;
    // The rest of libtorch's message has other figures, and advice that may have been followed.
    Err(bridge::Error(format!("{lead}. {shortage}")))
}

/// Notes what an error would have to say about a call.
pub(super) fn see_call(operator: &Operator, call: &Call<'_>, is_outside_regions: bool) {
    let logits_bytes = operator.logits_bytes(dense_operands(call).map(|tensor| tensor.layout()));
    if (logits_bytes.is_none() && !is_outside_regions) || current_backward_id() >= 0 {
        return;
    }
    let Some(census) = thread_census() else {
        return;
    };
    census.note_logits(logits_bytes.unwrap_or(0));
    if census.is_open() {
        let weights = dense_operands(call).filter(|tensor| tensor.is_parameter());
        census.add(Vec::from_iter(
            weights.map(|tensor| tensor.downgrade_base()),
        ));
    }
}

fn describe(failure: &OutOfMemory<'_>, wanted_bytes: usize) -> Option<Shortage> {
    let own = thread_census().filter(|census| census.main_device().is_some());
    let census = own.or_else(Census::latest)?;
    let device = match failure.device {
        Some(device) => device,
        None => device_in(failure.message, census.main_device()?),
    };
    // Backward has freed some tensors by the time that its error arrives, so libtorch's figure is better.
    let in_use = match size_after(failure.message, "Of the allocated memory ") {
        Some((_, bytes)) => bytes,
        None => bytes_in_use(device)?,
    };
    let counts = census.count(device, Some(in_use))?;
    Some(Shortage {
        is_cpu: device.is_cpu(),
        wanted_bytes,
        bytes_in_use: in_use,
        capacity: if device.is_cpu() {
            None
        } else {
            capacity(device).ok()
        },
        unusable_bytes: device.usage().ok()?.reserved.saturating_sub(in_use),
        lasting: counts.lasting,
        trained_bytes: counts.trained_bytes,
        held_bytes: counts.held_bytes,
        logits_bytes: counts.logits_bytes,
        is_in_step: counts.is_in_step,
        is_listing_weights: census.is_open()
            && current_backward_id() < 0
            && failure.device.is_some(),
        tried: counts.tried,
        has_fixed_segments: has_fixed_segments(device),
        can_move_state: !device.is_cpu() && Storage::can_take_bytes(),
        is_host_full: is_host_full(device),
    })
}

/// The device of the same kind as `usual` that the message names, or else that one.
fn device_in(message: &str, usual: Device) -> Device {
    let after = message.split_once(". GPU ").map(|(_, after)| after);
    let index = after.and_then(|after| after.split(' ').next()?.parse().ok());
    Device {
        index: index.unwrap_or(usual.index),
        ..usual
    }
}

/// The size that follows `words`, such as `1.50 GiB` or `512 bytes`, and the message up to its end.
fn size_after<'a>(message: &'a str, words: &str) -> Option<(&'a str, usize)> {
    let start = message.find(words)? + words.len();
    let (number, rest) = message[start..].split_once(' ')?;
    let unit = rest.split(['.', ' ']).next()?;
    let bytes = parse_size(&format!("{number}{}", unit.replace("bytes", "B")))?;
    let end = start + number.len() + " ".len() + unit.len();
    Some((
        &message[..end],
        usize::try_from(bytes).unwrap_or(usize::MAX),
    ))
}

#[test]
fn libtorchs_messages_are_read() {
    let cuda =
        "CUDA out of memory. Tried to allocate 1.50 GiB. GPU 1 has a total capacity of 12.00 GiB";
    let lead = "CUDA out of memory. Tried to allocate 1.50 GiB";
    assert_eq!(size_after(cuda, "ried to allocate "), Some((lead, 3 << 29)));
    assert_eq!(device_in(cuda, Device { kind: 1, index: 0 }).index, 1);
    let cpu = "DefaultCPUAllocator: can't allocate memory: you tried to allocate 512 bytes. Error code 12";
    assert_eq!(size_after(cpu, "ried to allocate ").unwrap().1, 512);
    assert_eq!(
        size_after(
            "Tried to allocate more than 1EB memory.",
            "ried to allocate "
        ),
        None
    );
}
