//! Checksums of storages, which show the changes that libtorch does not track.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use parking_lot::Mutex;
use tch::{Kind, Tensor};
use tch_checkpoint_bridge::{
    self as bridge, Dense, Device, Event, NewStorage, RawTensor, Storage, Stream, unobserved,
};

use crate::base::fault::{Fault, Result};
use crate::base::site::SiteInfo;

/// A storage up to this size is its own checksum.
const WHOLE_BYTES: usize = 4096;

#[derive(Clone)]
pub(crate) struct Fingerprint(Arc<(usize, Sum)>);

enum Sum {
    Whole(Box<[u8]>),
    Hash(u64),
    /// It waits on the host, where it costs the device no memory, and is compared on the device.
    Accelerator {
        host: Storage,
        stream: Stream,
        arrival: Event,
    },
}

impl Fingerprint {
    /// On an accelerator, the host waits for it.
    pub(crate) fn of(storage: &Storage) -> Result<Self> {
        Self::new(storage, |folded| {
            let host = Storage::allocate(Device::CPU, folded.bytes())?;
            host.byte_view()?.f_copy_(&folded.byte_view()?)?;
            Ok(host)
        })
    }

    pub(crate) fn without_waiting(storage: &Storage) -> Result<Self> {
        Self::new(storage, download)
    }

    fn new(storage: &Storage, to_host: fn(&Storage) -> Result<Storage>) -> Result<Self> {
        let folded = unobserved(|| fold(storage))?;
        let sum = if let Some(stream) = storage.device().current_stream()? {
            Sum::Accelerator {
                host: unobserved(|| to_host(&folded))?,
                stream,
                arrival: stream.record()?,
            }
        } else {
            let mut bytes = vec![0; folded.bytes()];
            folded.read(0, &mut bytes)?;
            match storage.bytes() <= WHOLE_BYTES {
                true => Sum::Whole(bytes.into()),
                false => Sum::Hash(BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes)),
            }
        };
        Ok(Self(Arc::new((storage.bytes(), sum))))
    }

    /// Whether the storage that it was taken of is unchanged. A resized one counts as that.
    pub(super) fn is_still_that_of(&self, storage: &Storage) -> Result<bool> {
        match &*self.0 {
            (bytes, _) if *bytes != storage.bytes() => Ok(true),
            (_, Sum::Accelerator { stream, .. }) => stream.scope(|| self.matches(storage))?,
            _ => self.matches(storage),
        }
    }

    /// Fails with `fault` if `storage` has other bytes. Unless it `may_wait` for an accelerator,
    /// a later backward fails instead.
    pub(crate) fn compare(
        &self,
        storage: &Storage,
        (site, fault): (&'static SiteInfo, Fault),
        (may_wait, verdicts): (bool, &Verdicts),
    ) -> Result<()> {
        let is_same = match storage.device().current_stream()? {
            _ if self.0.0 != storage.bytes() => false,
            Some(stream) if !may_wait => {
                let is_same = || download(&storage_of(&self.compare_on_device(storage)?)?);
                let (is_same, arrival) = (unobserved(is_same)?, stream.record()?);
                verdicts.0.lock().push((is_same, arrival, site, fault));
                return Ok(());
            }
            _ => self.matches(storage)?,
        };
        if !is_same {
            site.note_difference();
            return Err(fault);
        }
        Ok(())
    }

    /// Adds it to a hash that another process can compare. On an accelerator, the host waits for it.
    pub(super) fn hash(&self, hasher: &mut impl Hasher) -> Result<()> {
        match &self.0.1 {
            Sum::Whole(bytes) => bytes.hash(hasher),
            Sum::Hash(hash) => hash.hash(hasher),
            Sum::Accelerator { host, arrival, .. } => {
                arrival.synchronize()?;
                let mut bytes = vec![0; host.bytes()];
                host.read(0, &mut bytes)?;
                bytes.hash(hasher);
            }
        }
        Ok(())
    }

    /// The bytes that it was taken of, if they were few.
    pub(super) fn bytes(&self) -> Option<Storage> {
        match &*self.0 {
            (_, Sum::Whole(bytes)) => {
                let mut storage = NewStorage::for_device(Device::CPU, bytes.len()).ok()?;
                storage.write(0, bytes).ok().map(|()| storage.finish())
            }
            (..=WHOLE_BYTES, Sum::Accelerator { stream, .. }) => self.upload(stream.device).ok(),
            _ => None,
        }
    }

    fn matches(&self, storage: &Storage) -> Result<bool> {
        if !storage.device().is_cpu() {
            return unobserved(|| Ok(self.compare_on_device(storage)?.f_int64_value(&[])? != 0));
        }
        Ok(match (&self.0.1, &Self::of(storage)?.0.1) {
            (Sum::Whole(before), Sum::Whole(now)) => before == now,
            (Sum::Hash(before), Sum::Hash(now)) => before == now,
            _ => false,
        })
    }

    /// One boolean on the device.
    fn compare_on_device(&self, storage: &Storage) -> Result<Tensor> {
        let before = self.upload(storage.device())?.byte_view()?;
        Ok(before.f_eq_tensor(&fold(storage)?.byte_view()?)?.f_all()?)
    }

    fn upload(&self, device: Device) -> Result<Storage> {
        let (Sum::Accelerator { host, arrival, .. }, Some(stream)) =
            (&self.0.1, device.current_stream()?)
        else {
            return Err(Fault::Refused("a tensor has changed its device".into()));
        };
        arrival.hold_back(stream)?;
        let target = Storage::allocate(device, host.bytes())?;
        target.queue_copy_from(0, host, 0..host.bytes())?;
        Ok(target)
    }
}

/// Comparisons that an accelerator may not have come to yet, each with its error.
#[derive(Default)]
pub(crate) struct Verdicts(Mutex<Vec<(Storage, Event, &'static SiteInfo, Fault)>>);

impl Verdicts {
    /// Fails if one that has arrived found a difference.
    pub(crate) fn poll(&self) -> bridge::Result<()> {
        let pending = &mut *self.0.lock();
        let arrived =
            pending.extract_if(.., |(_, arrival, ..)| arrival.is_reached().unwrap_or(true));
        for (verdict, _, site, fault) in arrived {
            let mut is_same = [0];
            verdict.read(0, &mut is_same)?;
            if is_same == [0] {
                site.note_difference();
                return Err(fault.at(&format!("{}, in this step or a recent one", site.place)));
            }
        }
        Ok(())
    }
}

fn download(storage: &Storage) -> Result<Storage> {
    let host = Storage::allocate_pinned(storage.device(), storage.bytes())?;
    host.queue_copy_from(0, storage, 0..storage.bytes())?;
    Ok(host)
}

/// A prime number of words, so that a row lines up with no usual tensor dimension.
const ROW_WORDS: usize = 251;
const ROW_BYTES: usize = 8 * ROW_WORDS;

/// Adds up rows of 64-bit words, and appends the bytes that fill no row. libtorch does the work, so
/// it is fast on any device and in a debug build.
fn fold(storage: &Storage) -> Result<Storage> {
    if storage.bytes() <= WHOLE_BYTES {
        return Ok(storage.clone());
    }
    let bytes = storage.byte_view()?;
    let (length, rest) = (storage.bytes() as i64, (storage.bytes() % ROW_BYTES) as i64);
    let words = bytes
        .f_narrow(0, 0, length - rest)?
        .f_view_dtype(Kind::Int64)?;
    let rows = words.f_view([(length - rest) / ROW_BYTES as i64, ROW_WORDS as i64])?;
    let sums = rows
        .f_sum_dim_intlist(0, false, Kind::Int64)?
        .f_view_dtype(Kind::Uint8)?;
    storage_of(&Tensor::f_cat(
        &[sums, bytes.f_narrow(0, length - rest, rest)?],
        0,
    )?)
}

fn storage_of(tensor: &Tensor) -> Result<Storage> {
    let dense = RawTensor::of(tensor).dense();
    dense
        .map(Dense::storage)
        .ok_or_else(|| Fault::Refused("checkpointing does not work in inference mode".into()))
}
