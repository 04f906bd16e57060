//! A file, which an accelerator's bytes reach through pinned memory.

use tch_checkpoint_bridge::{Device, NewStorage, Storage, Stream};

use super::spill::Spill;
use super::{Job, Replica, Sent, Transfer};
use crate::base::fault::Result;

struct OnDisk {
    spill: Job<Spill>,
    stream: Option<Stream>,
    bytes: usize,
}

pub(super) fn send(storage: &Storage, stream: Option<Stream>) -> Result<Sent> {
    let bytes = storage.bytes();
    let (host, transfer) = match stream {
        None => (storage.clone(), None),
        Some(stream) => {
            let host = Storage::allocate_pinned(stream.device, bytes)?;
            let download = || host.queue_copy_from(0, storage, 0..bytes);
            let transfer = Transfer::start(storage, stream, download)?;
            (host, Some(transfer))
        }
    };
    let arrival = transfer.as_ref().and_then(Transfer::end);
    let spill = Job::start(move || {
        arrival.map_or(Ok(()), |arrival| arrival.synchronize())?;
        Spill::write(&host)
    });
    let replica = OnDisk {
        spill,
        stream,
        bytes,
    };
    Ok((Box::new(replica), transfer))
}

impl Replica for OnDisk {
    fn catch_up(&self) {
        // Its error is for whoever wants the bytes.
        self.spill.wait().ok();
    }

    /// The target is allocated here and not on the worker, so that the peak does not depend on time.
    fn fetch(&self) -> Result<Job<Transfer>> {
        let (spill, bytes) = (self.spill.clone(), self.bytes);
        let Some(stream) = self.stream else {
            let target = NewStorage::for_device(Device::CPU, bytes)?;
            return Ok(Job::start(move || {
                spill.wait()?.read(target).map(Transfer::finished)
            }));
        };
        let target = stream.scope(|| Storage::allocate(stream.device, bytes))??;
        Ok(Job::start(move || {
            let host = (spill.wait()?).read(NewStorage::for_device(stream.device, bytes)?)?;
            Transfer::start(&target, stream, || {
                target.queue_copy_from(0, &host, 0..bytes)
            })
        }))
    }
}
