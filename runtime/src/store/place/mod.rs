//! The places off its device where a storage can wait for backward.

mod disk;
mod host;
mod spill;
mod transfer;
mod worker;

use tch_checkpoint_bridge::{Storage, Stream};
use tch_checkpoint_policy::Offload;

pub(crate) use self::spill::spill_folder;
pub(super) use self::transfer::Transfer;
pub(super) use self::worker::Job;
use crate::base::fault::Result;

/// A storage's bytes in another place. A new place is one more of these.
pub(super) trait Replica: Send {
    /// Blocks this thread until the place has the bytes, where it could otherwise fall far behind.
    fn catch_up(&self) {}

    /// Starts bringing the bytes back into a new storage. The replica stays.
    fn fetch(&self) -> Result<Job<Transfer>>;
}

/// A replica, and the transfer that still reads the storage on an accelerator.
type Sent = (Box<dyn Replica>, Option<Transfer>);

/// Where a storage is to go, with the stream that computes with it. The CPU has none.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Host(Stream),
    Disk(Option<Stream>),
}

impl Route {
    pub(super) fn new(place: Offload, stream: Option<Stream>) -> Option<Self> {
        match place {
            Offload::Host => stream.map(Self::Host),
            Offload::Disk => Some(Self::Disk(stream)),
            _ => None,
        }
    }

    pub(super) fn send(self, storage: &Storage) -> Result<Sent> {
        match self {
            Self::Host(stream) => host::send(storage, stream),
            Self::Disk(stream) => disk::send(storage, stream),
        }
    }
}
