//! Chooses the place where a storage waits for backward.

use tch_checkpoint_bridge::{Storage, Stream};
use tch_checkpoint_policy::Offload;

use super::replica::Sent;
use super::{disk, host, warnings};
use crate::base::error::Result;
use crate::storage::owned::OwnedStorage;
use crate::tape::Region;

/// Below this size a copy costs more than its bytes are worth, since each has a fixed cost.
const SMALLEST_BYTES: usize = 16 << 10;

/// Where a storage is to go, with the stream that computes with it. The CPU has no stream.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Host(Stream),
    Disk(Option<Stream>),
}

impl Route {
    /// Where a storage that the region holds is to go, if anywhere.
    pub(super) fn of(owned: &OwnedStorage, region: &Region) -> Option<Self> {
        let place = region.policy.offload?;
        if owned.bytes < SMALLEST_BYTES {
            return None;
        }
        match (place, owned.device.current_stream().ok()?) {
            (Offload::Host, Some(stream)) => Some(Self::Host(stream)),
            (Offload::Host, None) => {
                warnings::of_being_on_the_host(&region.account);
                None
            }
            (Offload::Disk, stream) => Some(Self::Disk(stream)),
            _ => None,
        }
    }

    /// Starts copying the storage. If this fails, the storage stays on its device with a warning.
    pub(super) fn send(self, storage: &Storage) -> Result<Sent> {
        match self {
            Self::Host(stream) => host::send(storage, stream),
            Self::Disk(stream) => disk::send(storage, stream),
        }
    }
}
