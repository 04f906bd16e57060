//! Copies between a device and the host, on a stream beside the one that computes.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tch_checkpoint_bridge::{Device, Event, Storage, Stream};

use crate::base::error::{Error, Result};

/// A storage on its device, with the copy that may still be reading or filling it.
///
/// Dropping it makes the computing stream wait for the copy, so the allocator can reuse the bytes
/// at once, however far the host has run ahead of the device.
pub(super) struct Transfer {
    storage: Storage,
    copy: Option<Queued>,
}

struct Queued {
    done: Arc<Event>,
    computing: Stream,
}

impl Transfer {
    /// A storage that no copy uses.
    pub(super) fn finished(storage: Storage) -> Self {
        Self {
            storage,
            copy: None,
        }
    }

    /// Runs `queue_copy`, which reads or fills `storage`, with the side stream as the current one.
    pub(super) fn start(
        storage: &Storage,
        computing: Stream,
        queue_copy: impl FnOnce() -> tch_checkpoint_bridge::Result<()>,
    ) -> Result<Self> {
        let beside = side_stream(computing.device)?;
        // Queued kernels may still be filling these bytes, or using them for their last owner.
        beside.wait_for(computing)?;
        if let Some(current) = other_current_stream(computing)? {
            beside.wait_for(current)?;
        }
        beside.scope(queue_copy)??;
        Ok(Self {
            storage: storage.clone(),
            copy: Some(Queued {
                done: Arc::new(beside.record()?),
                computing,
            }),
        })
    }

    /// The storage, ready for this thread's stream.
    pub(super) fn storage(&self) -> Result<Storage> {
        if let Some(copy) = &self.copy {
            let other = other_current_stream(copy.computing)?;
            copy.done.hold_back(other.unwrap_or(copy.computing))?;
            if let Some(other) = other {
                self.storage.used_on(other)?;
            }
        }
        Ok(self.storage.clone())
    }

    pub(super) fn is_unique(&self) -> bool {
        self.storage.is_unique()
    }

    /// The point at which the copy is done.
    pub(super) fn end(&self) -> Option<Arc<Event>> {
        self.copy.as_ref().map(|copy| copy.done.clone())
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if let Some(copy) = &self.copy {
            // Only a broken device refuses, and its next operator says so.
            copy.done.hold_back(copy.computing).ok();
        }
    }
}

fn other_current_stream(known: Stream) -> Result<Option<Stream>> {
    let current = known.device.current_stream()?;
    Ok(current.filter(|current| *current != known))
}

/// The stream for copies. There is one for each device, so that an upload is queued behind the download that it reads.
pub(super) fn side_stream(device: Device) -> Result<Stream> {
    static STREAMS: Mutex<FxHashMap<Device, Stream>> =
        Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
    if device.is_mps() {
        return Err(Error::other(
            "offload does not work on MPS, which has no second stream".to_owned(),
        ));
    }
    Ok(match STREAMS.lock().entry(device) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(vacant) => *vacant.insert(device.spare_stream()?),
    })
}

#[test]
fn mps_says_that_it_cannot_offload() {
    let error = side_stream(tch::Device::Mps.into()).err().unwrap();
    assert!(error.to_string().contains("does not work on MPS"));
}
