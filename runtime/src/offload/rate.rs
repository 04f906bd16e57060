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
use crate::storage::owned::OwnedStorage;

/// A copy of this size takes at least 0.3 ms, beside which its fixed cost is small.
const SAMPLE_BYTES: usize = 16 << 20;
/// Below this size, a copy's fixed cost of about 10 µs would be more than a tenth of a fast link's time.
const SMALLEST_SAMPLE_BYTES: usize = 4 << 20;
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

/// Measures the route, unless that has been done. A link is timed with the bytes of `value`, which is about to
/// take it, since a device that is full has no room for a sample. A measurement that fails is not repeated,
/// and leaves the assumed rate.
pub(super) fn measure(route: Route, value: &OwnedStorage) {
    if measured(route).is_some() {
        return;
    }
    let rate = match route {
        Route::Host(_) if value.bytes < SMALLEST_SAMPLE_BYTES => return,
        Route::Host(stream) => unobserved(|| link_rate(stream, &value.get()?)),
        Route::Disk(_) => disk_rate(),
    };
    let (key, assumed) = key_of(route);
    let rate = rate.ok().filter(|rate| rate.is_finite()).unwrap_or(assumed);
    trace!("copies take {:.1} GB/s", rate / 1e9);
    MEASURED.lock().push((key, rate));
}

/// The device times the copy itself, since the host would also count the kernels that are still queued.
fn link_rate(computing: Stream, sample: &Storage) -> Result<f64> {
    let (device, bytes) = (computing.device, sample.bytes().min(SAMPLE_BYTES));
    let buffer =
        HostBuffer::pinned(device, bytes).map_err(|shortage| Error::other(shortage.to_string()))?;
    // The first copy sets the link up, and waits for the kernel that fills the sample.
    let _first = buffer.download(sample, computing)?;
    let seconds = side_stream(device)?.time(|| buffer.queue_download(sample))?;
    Ok(bytes as f64 / seconds)
}

fn disk_rate() -> Result<f64> {
    let start = Instant::now();
    Spill::write_sample(SAMPLE_BYTES)?.sync()?;
    Ok(SAMPLE_BYTES as f64 / start.elapsed().as_secs_f64())
}
