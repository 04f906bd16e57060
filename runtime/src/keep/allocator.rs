//! The settings of CUDA's caching allocator.
//!
//! By default that allocator takes memory in segments that never merge, and one long-lived tensor
//! pins a whole segment. Keeping and evicting values leaves such tensors everywhere, until a third of
//! a card can be free and useless. With *expandable segments*, the allocator maps and unmaps pages
//! instead, so nearly all that is free can be used. The first `peak` on CUDA switches them on.

use std::sync::Once;

use tch_checkpoint_bridge::{
    self as bridge, Device, Storage, allocator_settings, set_allocator_settings,
};

use crate::base::trace::trace;

const EXPANDABLE: &str = "expandable_segments";

/// Switches expandable segments on, unless the user has chosen or the driver has none.
pub(super) fn use_expandable_segments(device: Device) {
    static FIRST_TIME: Once = Once::new();
    if !device.is_cuda() {
        return;
    }
    FIRST_TIME.call_once(|| {
        if let Err(error) = switch_on(device) {
            trace!("do without expandable segments: {error}");
        }
    });
}

fn switch_on(device: Device) -> bridge::Result<()> {
    let own = allocator_settings()?;
    if value_in(&own, EXPANDABLE).is_some() || !is_native(&own) {
        return Ok(());
    }
    set_allocator_settings(&with_expandable(&own, "True"))?;
    // Free blocks belong to a stream, so an allocation on an unused one has to ask the driver.
    let first_allocation = || {
        let stream = device.spare_stream()?;
        stream.scope(|| Storage::allocate_once(device, 1))?
    };
    if let Err(error) = first_allocation()
        && !error.is_out_of_memory()
    {
        set_allocator_settings(&with_expandable(&own, "False"))?;
        return Err(error);
    }
    // Segments of the old kind would go on being used, and be pinned as before.
    device.empty_cache()
}

/// The user's own settings are repeated, because libtorch resets those that are left out.
fn with_expandable(settings: &str, value: &str) -> String {
    let own = settings.trim_end().trim_end_matches(',');
    if own.is_empty() {
        format!("{EXPANDABLE}:{value}")
    } else {
        format!("{own},{EXPANDABLE}:{value}")
    }
}

fn value_in<'a>(settings: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = settings.rsplit(',').filter_map(|pair| pair.split_once(':'));
    let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
    Some(value.trim())
}

fn is_native(settings: &str) -> bool {
    value_in(settings, "backend").is_none_or(|backend| backend == "native")
}

/// Whether the device has CUDA's caching allocator, and that has no expandable segments at present.
pub(crate) fn has_fixed_segments(device: Device) -> bool {
    if !device.is_cuda() {
        return false;
    }
    let settings = allocator_settings().unwrap_or_default();
    is_native(&settings) && value_in(&settings, EXPANDABLE) != Some("True")
}

/// The most that an accelerator's allocator can have, with what it has now.
pub(crate) fn capacity(device: Device) -> bridge::Result<usize> {
    let memory = device.memory()?;
    let capacity = memory.free + device.usage()?.reserved;
    let settings = allocator_settings()?;
    let fraction = value_in(&settings, "per_process_memory_fraction");
    match fraction.and_then(|text| text.parse::<f64>().ok()) {
        Some(fraction) => Ok(capacity.min((memory.total as f64 * fraction) as usize)),
        None => Ok(capacity),
    }
}

#[test]
fn the_users_settings_stay() {
    let own = "roundup_power2_divisions:[32:8, 64:4], max_split_size_mb : 512,";
    assert_eq!(value_in(own, "max_split_size_mb"), Some("512"));
    assert_eq!(value_in(own, EXPANDABLE), None);
    let ours = with_expandable(own, "True");
    assert_eq!(ours, format!("{own}expandable_segments:True"));
    assert_eq!(value_in(&ours, EXPANDABLE), Some("True"));
    assert_eq!(with_expandable("", "False"), "expandable_segments:False");
}
