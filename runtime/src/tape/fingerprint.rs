//! Compares replay with forward, to catch the changes that libtorch does not track.

use std::hash::{DefaultHasher, Hasher};

use tch::{Kind, Tensor};
use tch_checkpoint_bridge::{Dense, Device, RawTensor, Storage};

use crate::fault::{Fault, Result};
use crate::step::Account;

/// A checksum of a storage's bytes.
pub(crate) enum Fingerprint {
    Host(u64),
    /// It stays on the device, so that forward does not wait for it.
    Device(Tensor),
}

impl Fingerprint {
    pub(crate) fn of(storage: &Storage) -> Result<Self> {
        if !storage.device().is_cpu() {
            return Ok(Self::Device(fold(storage)?));
        }
        let folded = match storage.bytes() <= 2 * ROW_BYTES {
            true => storage.clone(),
            false => storage_of(&fold(storage)?)?,
        };
        let bytes = &mut [0; 2 * ROW_BYTES][..folded.bytes()];
        folded.read(0, bytes)?;
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        Ok(Self::Host(hasher.finish()))
    }

    /// Fails with `fault` if the bytes have changed.
    pub(crate) fn compare(
        &self,
        replayed: &Storage,
        fault: Fault,
        account: &Account,
        is_verified: bool,
    ) -> Result<()> {
        let is_same = match (self, Self::of(replayed)?) {
            (Self::Host(forward), Self::Host(replay)) => *forward == replay,
            (Self::Device(forward), Self::Device(replay)) => forward.f_equal(&replay)?,
            _ => false,
        };
        match is_same {
            true => {}
            false if is_verified || replayed.device() == Device::CPU => return Err(fault),
            // Some accelerator kernels do not repeat themselves even in the plain run.
            false => account.step.warn(fault.at(account.site).0),
        }
        Ok(())
    }
}

/// A prime number of words, so that a row lines up with no usual tensor dimension.
const ROW_WORDS: usize = 251;
const ROW_BYTES: usize = 8 * ROW_WORDS;

/// Adds up rows of 64-bit words, and appends the bytes that fill no row. libtorch does the work, so
/// it is fast on any device and in a debug build.
fn fold(storage: &Storage) -> Result<Tensor> {
    let bytes = storage.byte_view()?;
    let (length, rest) = (storage.bytes() as i64, (storage.bytes() % ROW_BYTES) as i64);
    let words = bytes
        .f_narrow(0, 0, length - rest)?
        .f_view_dtype(Kind::Int64)?;
    let rows = words.f_view([(length - rest) / ROW_BYTES as i64, ROW_WORDS as i64])?;
    let sums = rows
        .f_sum_dim_intlist(0, false, Kind::Int64)?
        .f_view_dtype(Kind::Uint8)?;
    Ok(Tensor::f_cat(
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
