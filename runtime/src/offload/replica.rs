//! What every place provides.

use super::pinned::Shortage;
use super::transfer::Transfer;
use super::worker::Job;
use crate::base::error::Result;

/// A storage's bytes in another place. Dropping the replica frees them there.
pub(super) trait Replica: Send {
    /// Blocks this thread until the place has the bytes. A place that can fall far behind the
    /// computation needs this, or its backlog would keep the memory that offload is to free.
    fn catch_up(&self) {}

    /// Starts bringing the bytes back into a new storage on their device. The replica stays, since
    /// backward may come more than once.
    ///
    /// A place that has nothing to wait for returns `Job::done(Ok(Transfer::finished(storage)))`.
    fn fetch(&self) -> Result<Job<Transfer>>;
}

/// A storage that has begun to leave.
pub(super) struct Sent {
    pub(super) replica: Box<dyn Replica>,
    /// The copy that still reads the storage, on an accelerator.
    pub(super) transfer: Option<Transfer>,
    /// Why the bytes went through pageable memory, if they did.
    pub(super) shortage: Option<Shortage>,
}
