//! A file, which an accelerator's bytes reach through the host's memory.

use tch_checkpoint_bridge::{Device, Storage, Stream};

use super::host_buffer::{HostBuffer, Memory};
use super::replica::{Replica, Sent};
use super::spill::Spill;
use super::transfer::{Transfer, side_stream};
use super::worker::Job;
use crate::base::error::Result;

struct OnDisk {
    spill: Job<Spill>,
    stream: Option<Stream>,
    bytes: usize,
}

pub(super) fn send(storage: &Storage, stream: Option<Stream>, memory: Memory) -> Result<Sent> {
    let bytes = storage.bytes();
    let (buffer, transfer, shortage) = match stream {
        None => (HostBuffer::pageable(storage.clone()), None, None),
        Some(stream) => {
            let (buffer, shortage) = HostBuffer::reserve(stream.device, bytes, memory)?;
            let transfer = buffer.download(storage, stream)?;
            (buffer, Some(transfer), shortage)
        }
    };
    let arrival = transfer.as_ref().and_then(Transfer::end);
    let spill = Job::start(move || {
        if let Some(arrival) = arrival {
            arrival.synchronize()?;
        }
        Spill::write(&buffer)
    });
    let replica = Box::new(OnDisk {
        spill,
        stream,
        bytes,
    });
    Ok(Sent {
        replica,
        transfer,
        shortage,
    })
}

impl Replica for OnDisk {
    fn catch_up(&self) {
        // If the write has failed, whoever wants the bytes gets that error.
        self.spill.wait().ok();
    }

    /// Memory is allocated here and not on the worker, so that the peak does not depend on time.
    fn fetch(&self) -> Result<Job<Transfer>> {
        match self.stream {
            None => self.fetch_to_cpu(),
            Some(stream) => self.fetch_to_accelerator(stream),
        }
    }
}

impl OnDisk {
    fn fetch_to_cpu(&self) -> Result<Job<Transfer>> {
        let target = Storage::allocate(Device::CPU, self.bytes)?;
        let spill = self.spill.clone();
        Ok(Job::start(move || {
            let mut buffer = HostBuffer::pageable(target.clone());
            spill.wait()?.read(&mut buffer)?;
            Ok(Transfer::finished(target))
        }))
    }

    fn fetch_to_accelerator(&self, stream: Stream) -> Result<Job<Transfer>> {
        let target = stream.scope(|| Storage::allocate(stream.device, self.bytes))??;
        let mut buffer = match HostBuffer::pinned(stream.device, self.bytes) {
            Ok(buffer) => buffer,
            Err(_) => HostBuffer::pageable(Storage::allocate(Device::CPU, self.bytes)?),
        };
        // The copies of the buffer's last owner may still be queued.
        let earlier_copies = side_stream(stream.device)?.record()?;
        let spill = self.spill.clone();
        Ok(Job::start(move || {
            earlier_copies.synchronize()?;
            spill.wait()?.read(&mut buffer)?;
            buffer.upload(&target, stream)
        }))
    }
}
