//! How fast bytes get to each place. It is measured once in a process, when a step first needs to know.

use std::time::Instant;

use parking_lot::Mutex;
use tch_checkpoint_bridge::{Device, Storage, Stream, unobserved};

use super::host_buffer::HostBuffer;
use super::place::Route;
use super::spill::Spill;
use super::transfer::side_stream;
use crate::base::error::{Error, Result};
use crate::base::trace::trace;

/// A copy of this size takes at least 0.3 ms, beside which its fixed cost is small.
const SAMPLE_BYTES: usize = 16 << 20;
/// Until it is measured, a link is taken to be PCIe 3, the slowest that is common, and a disk a SATA one.
const ASSUMED_LINK_BYTES_PER_SECOND: f64 = 10e9;
const ASSUMED_DISK_BYTES_PER_SECOND: f64 = 0.5e9;

/// The bytes in a second of each device's link, and with no device those of the disk.
static MEASURED: Mutex<Vec<(Option<Device>, f64)>> = Mutex::new(Vec::new());

fn key_of(route: Route) -> (Option<Device>, f64) {
    match route {
        Route::Host(stream) => (Some(stream.device), ASSUMED_LINK_BYTES_PER_SECOND),
        Route::Disk(_) => (None, ASSUMED_DISK_BYTES_PER_SECOND),
    }
}

fn measured(route: Route) -> Option<f64> {
    let (key, _) = key_of(route);
    MEASURED
        .lock()
        .iter()
        .find(|(own, _)| *own == key)
        .map(|(_, rate)| *rate)
}

pub(super) fn bytes_per_second(route: Route) -> f64 {
    measured(route).unwrap_or(key_of(route).1)
}

/// A measurement that fails is not repeated, and leaves the assumed rate.
pub(super) fn measure(route: Route) {
    if measured(route).is_some() {
        return;
    }
    let seconds = unobserved(|| match route {
        Route::Host(stream) => time_link(stream),
        Route::Disk(_) => time_disk(),
    });
    let (key, assumed) = key_of(route);
    let rate = match seconds {
        Ok(seconds) if seconds > 0.0 => SAMPLE_BYTES as f64 / seconds,
        _ => assumed,
    };
    trace!("copies take {:.1} GB/s", rate / 1e9);
    MEASURED.lock().push((key, rate));
}

/// The device times the copy itself, since the host would also count the kernels that are still queued.
fn time_link(computing: Stream) -> Result<f64> {
    let device = computing.device;
    let sample = Storage::allocate(device, SAMPLE_BYTES)?;
    let buffer = HostBuffer::pinned(device, SAMPLE_BYTES)
        .map_err(|shortage| Error::other(shortage.to_string()))?;
    // The first copy sets the link up, and orders it after the sample's last owner.
    let _first = buffer.download(&sample, computing)?;
    Ok(side_stream(device)?.time(|| buffer.queue_download(&sample))?)
}

fn time_disk() -> Result<f64> {
    let sample = Storage::allocate(Device::CPU, SAMPLE_BYTES)?;
    let start = Instant::now();
    Spill::write(&HostBuffer::pageable(sample))?.sync()?;
    Ok(start.elapsed().as_secs_f64())
}
