//! Takes a fingerprint, brings it to the host, and compares it with another.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tch_checkpoint_bridge::{Device, Event, Storage, Stream, unobserved};

use super::download::{download, download_now, queue_download};
use super::hash;
use super::sums::{Grid, WHOLE_BYTES};
use super::tolerance::{Likeness, Tolerance};
use crate::base::error::Result;
use crate::storage::retry::retrying;

#[derive(Clone)]
pub(crate) struct Fingerprint {
    /// The size of the storage that it was taken of.
    bytes: usize,
    pub(super) tolerance: Tolerance,
    digest: Digest,
}

#[derive(Clone)]
enum Digest {
    /// The exact fingerprint of a storage on the CPU.
    Hash(u64),
    /// The exact fingerprint of a small storage on the CPU, whose bytes may be wanted back.
    Whole(Arc<[u8]>),
    Sums(Arc<Sums>),
}

struct Sums {
    host: Storage,
    /// This is set if an accelerator sends the sums.
    delivery: Option<Delivery>,
}

struct Delivery {
    stream: Stream,
    arrival: Event,
}

impl Fingerprint {
    /// Takes a fingerprint, for which the host waits on an accelerator. A small storage can be
    /// [restored](Self::original_bytes) from an exact one.
    pub(crate) fn of(storage: &Storage, tolerance: Tolerance) -> Result<Self> {
        let is_small = storage.bytes() <= WHOLE_BYTES;
        if is_small && storage.device().is_cpu() && matches!(tolerance, Tolerance::Exact) {
            return Ok(Self {
                bytes: storage.bytes(),
                tolerance,
                digest: Digest::Whole(read_all(storage)?.into()),
            });
        }
        Self::new(storage, tolerance, download_now)
    }

    /// Takes a fingerprint on the current stream. An accelerator sends it once it gets that far.
    pub(crate) fn without_waiting(storage: &Storage, tolerance: Tolerance) -> Result<Self> {
        Self::new(storage, tolerance, queue_download)
    }

    /// The most that taking a fingerprint of so many bytes allocates on their device.
    pub(crate) fn working_bytes(storage_bytes: usize) -> usize {
        Grid::working_bytes(storage_bytes)
    }

    fn new(
        storage: &Storage,
        tolerance: Tolerance,
        to_host: fn(&Storage, Stream) -> Result<(Storage, Event)>,
    ) -> Result<Self> {
        let fold = || Grid::new(storage.bytes(), tolerance).fold(storage);
        let digest = match (storage.device().current_stream()?, tolerance) {
            (None, Tolerance::Exact) => Digest::Hash(hash::of(storage)?),
            (None, Tolerance::Rounding { .. }) => Digest::Sums(Arc::new(Sums {
                // A small storage is its own sums, which must not change with it.
                host: unobserved(|| download(&fold()?))?,
                delivery: None,
            })),
            (Some(stream), _) => {
                let (host, arrival) =
                    unobserved(|| to_host(&retrying(stream.device, true, fold)?, stream))?;
                let delivery = Some(Delivery { stream, arrival });
                Digest::Sums(Arc::new(Sums { host, delivery }))
            }
        };
        Ok(Self {
            bytes: storage.bytes(),
            tolerance,
            digest,
        })
    }

    /// How `storage` compares with the one that this was taken of. The host waits for that.
    pub(crate) fn compare(&self, storage: &Storage) -> Result<Likeness> {
        let other = match self.digest {
            Digest::Hash(_) => Self::without_waiting(storage, self.tolerance)?,
            Digest::Whole(_) | Digest::Sums(_) => Self::of(storage, self.tolerance)?,
        };
        self.likeness(&other)
    }

    /// Whether the storage that it was taken of is unchanged. A resized one counts as that.
    pub(crate) fn is_still_that_of(&self, storage: &Storage) -> Result<bool> {
        if self.bytes != storage.bytes() {
            return Ok(true);
        }
        let likeness = match self.delivery() {
            Some(delivery) => delivery.stream.scope(|| self.compare(storage))?,
            None => self.compare(storage),
        };
        Ok(likeness? == Likeness::Same)
    }

    /// Adds it to a hash that another process can compare. On an accelerator, the host waits for it.
    pub(crate) fn hash(&self, hasher: &mut impl Hasher) -> Result<()> {
        match &self.digest {
            Digest::Hash(hash) => hash.hash(hasher),
            Digest::Whole(bytes) => bytes.hash(hasher),
            Digest::Sums(sums) => sums.read()?.hash(hasher),
        }
        Ok(())
    }

    /// The bytes that the fingerprint was taken of, if they were few.
    pub(crate) fn original_bytes(&self) -> Option<Storage> {
        match &self.digest {
            Digest::Whole(bytes) => {
                let storage = Storage::allocate(Device::CPU, bytes.len()).ok()?;
                storage.write(0, bytes).ok()?;
                Some(storage)
            }
            // So few bytes are their own sums.
            Digest::Sums(sums) if self.bytes <= WHOLE_BYTES => sums.upload().ok()?,
            Digest::Hash(_) | Digest::Sums(_) => None,
        }
    }

    fn delivery(&self) -> Option<&Delivery> {
        match &self.digest {
            Digest::Sums(sums) => sums.delivery.as_ref(),
            Digest::Hash(_) | Digest::Whole(_) => None,
        }
    }

    /// Whether the host can read it without waiting. If the device has failed, reading says why.
    pub(super) fn has_arrived(&self) -> bool {
        self.delivery()
            .is_none_or(|delivery| delivery.arrival.is_reached().unwrap_or(true))
    }

    /// `other` must have been taken with the same tolerance. The host waits for both.
    pub(super) fn likeness(&self, other: &Self) -> Result<Likeness> {
        let is_same = match (&self.digest, &other.digest) {
            _ if self.bytes != other.bytes => return Ok(Likeness::Different),
            (Digest::Hash(one), Digest::Hash(other)) => one == other,
            (Digest::Whole(one), Digest::Whole(other)) => one == other,
            (Digest::Sums(one), Digest::Sums(other)) => one.read()? == other.read()?,
            _ => false,
        };
        if is_same {
            return Ok(Likeness::Same);
        }
        if let Tolerance::Rounding { precision, .. } = self.tolerance
            && let (Digest::Sums(one), Digest::Sums(other)) = (&self.digest, &other.digest)
        {
            let grid = Grid::new(self.bytes, self.tolerance);
            if unobserved(|| grid.are_close(&one.host, &other.host, precision))? {
                return Ok(Likeness::Rounding);
            }
        }
        Ok(Likeness::Different)
    }
}

impl Sums {
    fn read(&self) -> Result<Vec<u8>> {
        if let Some(Delivery { arrival, .. }) = &self.delivery
            && !arrival.is_reached()?
        {
            arrival.synchronize()?;
        }
        read_all(&self.host)
    }

    /// A copy of the sums on the accelerator that they came from.
    fn upload(&self) -> Result<Option<Storage>> {
        let Some(Delivery { stream, arrival }) = &self.delivery else {
            return Ok(None);
        };
        if let Some(current) = stream.device.current_stream()? {
            arrival.hold_back(current)?;
        }
        let target = Storage::allocate(stream.device, self.host.bytes())?;
        target.queue_copy_from(0, &self.host, 0..self.host.bytes())?;
        Ok(Some(target))
    }
}

fn read_all(storage: &Storage) -> Result<Vec<u8>> {
    let mut bytes = vec![0; storage.bytes()];
    storage.read(0, &mut bytes)?;
    Ok(bytes)
}
