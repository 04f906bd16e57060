//! Steps of full size: copies that take long enough to show a missing wait, and a card that is full.

use anyhow::Result;
use tch::Device;
use tch_checkpoint::{Offload, Peak, Policy};
use tch_checkpoint_bridge::{self as bridge, Storage};
use tch_checkpoint_cuda_check::{CASES, Scheme};

use crate::compare::{Baseline, Verdict};

/// A hidden state of this batch has 128 MiB. It takes milliseconds to copy, and a kernel microseconds
/// to start, so a kernel that did not wait would read it half copied.
const BATCH: i64 = 4096;

/// Prints the rows of these steps.
pub(crate) fn check(device: Device) -> Vec<Verdict> {
    const NAME: &str = "states of 128 MiB";
    let baseline = match Baseline::run(&CASES[0], device, BATCH) {
        Ok(baseline) => baseline,
        Err(error) => return vec![Verdict::print_failure(NAME, &error)],
    };
    let mut verdicts = Vec::new();
    for (name, scheme) in baseline.schemes() {
        if scheme.offload() == Some(Offload::Host) {
            verdicts.push(baseline.print_row(NAME, &name, &scheme));
        }
    }
    let auto = Scheme::Replay(Policy::new().peak(Peak::Auto));
    verdicts.push(match fill(device.into(), baseline.halfway_peak()) {
        Ok(_ballast) => baseline.print_row(NAME, "auto, on a full card", &auto),
        Err(error) => Verdict::print_failure(NAME, &error),
    });
    verdicts
}

/// Takes all but `room` bytes of the device.
fn fill(device: bridge::Device, room: usize) -> Result<Storage> {
    device.empty_cache()?;
    let bytes = device.memory()?.free.saturating_sub(room);
    Ok(Storage::allocate(device, bytes)?)
}
