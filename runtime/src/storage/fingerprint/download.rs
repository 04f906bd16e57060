//! Brings a fingerprint's sums to the host.
//!
//! A device makes one copy to the host at a time. While offload has copies queued, sums on the computing
//! stream would make the computation wait behind them. So they then go on a stream of their own. They do
//! not always go there, because the allocator cannot reuse their memory until that stream has caught up.

use std::sync::Arc;

use tch_checkpoint_bridge::{Device, Event, Storage, Stream};

use crate::base::error::Result;
use crate::base::lock::LeafLock;

/// The devices from which offload has copied.
static SHARED_LINKS: LeafLock<Vec<SharedLink>> = LeafLock::new(Vec::new());

struct SharedLink {
    stream_for_sums: Stream,
    /// The point at which offload's latest copy to the host is done.
    free_at: Arc<Event>,
}

/// Offload has queued a copy from `device` to the host, which ends at this point.
pub(crate) fn note_busy_link(device: Device, free_at: Arc<Event>) -> Result<()> {
    let mut links = SHARED_LINKS.lock();
    let is_own = |link: &&mut SharedLink| link.stream_for_sums.device == device;
    match links.iter_mut().find(is_own) {
        Some(link) => link.free_at = free_at,
        None => links.push(SharedLink {
            stream_for_sums: device.spare_stream()?,
            free_at,
        }),
    }
    Ok(())
}

fn stream_if_link_is_busy(device: Device) -> Result<Option<Stream>> {
    for link in SHARED_LINKS.lock().iter() {
        if link.stream_for_sums.device == device && !link.free_at.is_reached()? {
            return Ok(Some(link.stream_for_sums));
        }
    }
    Ok(None)
}

pub(super) fn download(storage: &Storage) -> Result<Storage> {
    let host = Storage::allocate(Device::CPU, storage.bytes())?;
    host.byte_view()?.f_copy_(&storage.byte_view()?)?;
    Ok(host)
}

pub(super) fn download_now(sums: &Storage, computing: Stream) -> Result<(Storage, Event)> {
    Ok((download(sums)?, computing.record()?))
}

pub(super) fn queue_download(sums: &Storage, computing: Stream) -> Result<(Storage, Event)> {
    // Only pinned memory can be filled without a wait. If none is left, a wait is better than no check.
    let Ok(host) = Storage::allocate_pinned(sums.device(), sums.bytes()) else {
        return download_now(sums, computing);
    };
    let Some(beside) = stream_if_link_is_busy(computing.device)? else {
        host.queue_copy_from(0, sums, 0..sums.bytes())?;
        return Ok((host, computing.record()?));
    };
    // A small storage is its own sums, and may be written before they have left.
    let sums = if sums.is_unique() {
        sums.clone()
    } else {
        sums.duplicate()?
    };
    beside.wait_for(computing)?;
    beside.scope(|| host.queue_copy_from(0, &sums, 0..sums.bytes()))??;
    sums.used_on(beside)?;
    Ok((host, beside.record()?))
}
