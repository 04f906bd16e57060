//! The host's memory as a place for an accelerator's bytes.

use tch_checkpoint_bridge::{Storage, Stream};

use super::host_buffer::{HostBuffer, Memory};
use super::replica::{Replica, Sent};
use super::transfer::Transfer;
use super::worker::Job;
use crate::base::error::Result;

struct OnHost {
    buffer: HostBuffer,
    stream: Stream,
}

pub(super) fn send(storage: &Storage, stream: Stream, memory: Memory) -> Result<Sent> {
    let (buffer, shortage) = HostBuffer::reserve(stream.device, storage.bytes(), memory)?;
    let transfer = buffer.download(storage, stream)?;
    Ok(Sent {
        replica: Box::new(OnHost { buffer, stream }),
        transfer: Some(transfer),
        shortage,
    })
}

impl Replica for OnHost {
    fn fetch(&self) -> Result<Job<Transfer>> {
        let allocate = || Storage::allocate(self.stream.device, self.buffer.bytes());
        let target = self.stream.scope(allocate)??;
        Ok(Job::done(self.buffer.upload(&target, self.stream)))
    }
}
