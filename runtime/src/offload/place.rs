//! Chooses the place where a storage waits for backward.

use tch_checkpoint_bridge::{Storage, Stream};
use tch_checkpoint_policy::Offload;

use super::replica::Sent;
use super::{disk, host};
use crate::base::error::Result;

/// Where a storage is to go, with the stream that computes with it. The CPU has no stream.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Host(Stream),
    Disk(Option<Stream>),
}

impl Route {
    /// There is no route if the storage is in that place already.
    pub(super) fn new(place: Offload, stream: Option<Stream>) -> Option<Self> {
        match place {
            Offload::Host => stream.map(Self::Host),
            Offload::Disk => Some(Self::Disk(stream)),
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
