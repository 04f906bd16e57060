//! The places off its device where a storage can wait for backward.

mod disk;
mod host;
mod host_buffer;
mod pin_limit;
mod pinned;
mod spill;
mod transfer;
mod warnings;
mod worker;

use tch_checkpoint_bridge::{Storage, Stream};
use tch_checkpoint_policy::Offload;

pub(crate) use self::pin_limit::chosen_pin_limit;
use self::pinned::Shortage;
pub(crate) use self::pinned::unpin_idle_memory;
pub(crate) use self::spill::spill_folder;
pub(super) use self::transfer::Transfer;
pub(super) use self::warnings::{warn_of_pageable_memory, warn_of_staying};
pub(super) use self::worker::Job;
use crate::base::error::Result;

/// A storage's bytes in another place. A new place is one more of these.
pub(super) trait Replica: Send {
    /// Blocks this thread until the place has the bytes, where it could otherwise fall far behind.
    fn catch_up(&self) {}

    /// Starts bringing the bytes back into a new storage. The replica stays.
    fn fetch(&self) -> Result<Job<Transfer>>;
}

/// A storage that has begun to leave.
pub(super) struct Sent {
    pub(super) replica: Box<dyn Replica>,
    /// The copy that still reads the storage, on an accelerator.
    pub(super) transfer: Option<Transfer>,
    /// Why the bytes went to pageable memory, if they did.
    pub(super) shortage: Option<Shortage>,
}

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
