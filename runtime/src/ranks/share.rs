//! One rank's part of a storage's bytes, and the storage that is put together from all of them.

use std::sync::Arc;

use parking_lot::Mutex;
use tch_checkpoint_bridge::{Storage, Stream};

use super::group::{BAD_GATHER, Ranks};
use crate::base::error::{Error, Result};
use crate::keep::Need;
use crate::keep::peak::make_room;
use crate::storage::account::Account;
use crate::storage::fingerprint::{Blame, Fingerprint, Tolerance, Verdicts};
use crate::storage::owned::{Elsewhere, OwnedStorage};
use crate::storage::tracked::StorageVersion;
use crate::tape::Region;

/// Collectives are fastest on addresses that are aligned to the widest load.
const ALIGNMENT: usize = 16;

/// A copy of this rank's part of a storage, followed by the few bytes that are in no rank's part.
pub(super) struct Share {
    /// The version that the share was taken of.
    pub(super) version: StorageVersion,
    pub(super) owned: Arc<OwnedStorage>,
    pub(super) ranks: Ranks,
    pub(super) whole_bytes: usize,
    pub(super) fingerprint: Fingerprint,
    account: Arc<Account>,
    verdicts: Arc<Verdicts>,
    stream: Option<Stream>,
}

fn part_bytes(whole_bytes: usize, ranks: &Ranks) -> usize {
    whole_bytes / ranks.size / ALIGNMENT * ALIGNMENT
}

impl Share {
    /// Whether each rank would get any of so many bytes.
    pub(super) fn is_possible(bytes: usize, ranks: &Ranks) -> bool {
        part_bytes(bytes, ranks) > 0
    }

    pub(super) fn take(
        storage: &Storage,
        version: &StorageVersion,
        ranks: &Ranks,
        region: &Region,
    ) -> Result<Self> {
        let (device, whole_bytes) = (storage.device(), storage.bytes());
        let part = part_bytes(whole_bytes, ranks);
        let own = ranks.rank * part..(ranks.rank + 1) * part;
        let rest = ranks.size * part..whole_bytes;
        let copy = Storage::allocate(device, part + rest.len())?;
        copy.queue_copy_from(0, storage, own)?;
        copy.queue_copy_from(part, storage, rest)?;
        Ok(Self {
            version: version.clone(),
            owned: OwnedStorage::held(copy, &region.account),
            ranks: ranks.clone(),
            whole_bytes,
            fingerprint: Fingerprint::without_waiting(storage, Tolerance::Exact)?,
            account: region.account.clone(),
            verdicts: region.step.verdicts.clone(),
            stream: device.current_stream()?,
        })
    }

    /// Does the part of a gather that can fail on this rank alone.
    pub(super) fn prepare(&self) -> Result<Assembly<'_>> {
        self.on_its_stream(|| {
            make_room(self.owned.device, Need::exactly(self.whole_bytes));
            let whole = Storage::allocate(self.owned.device, self.whole_bytes)?;
            let own = self.owned.get()?;
            let part = part_bytes(self.whole_bytes, &self.ranks);
            whole.queue_copy_from(self.ranks.size * part, &own, part..own.bytes())?;
            Ok(Assembly {
                share: self,
                own,
                whole,
            })
        })
    }

    fn on_its_stream<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.stream {
            Some(stream) => stream.scope(body)?,
            None => body(),
        }
    }
}

/// A storage that lacks only the ranks' parts.
pub(super) struct Assembly<'a> {
    share: &'a Share,
    own: Storage,
    whole: Storage,
}

impl Assembly<'_> {
    /// Gathers the parts, and compares the result with forward's bytes if it `is_checked`.
    pub(super) fn finish(self, is_checked: bool) -> Result<Arc<OwnedStorage>> {
        let Self { share, own, whole } = self;
        let part = part_bytes(share.whole_bytes, &share.ranks) as i64;
        share.on_its_stream(|| {
            let all_parts = whole
                .byte_view()?
                .f_narrow(0, 0, share.ranks.size as i64 * part)?;
            let own_part = own.byte_view()?.f_narrow(0, 0, part)?;
            share.ranks.all_gather(&all_parts, &own_part)?;
            if is_checked {
                let blame = Blame {
                    site: share.account.site(),
                    error: BAD_GATHER,
                };
                share
                    .verdicts
                    .compare_now(&share.fingerprint, &whole, blame)?;
            }
            Ok(OwnedStorage::held(whole, &share.account))
        })
    }
}

/// A value of the tape that is split over the ranks. It is whole only while backward is in its scope.
pub(super) struct SplitValue {
    pub(super) share: Arc<Share>,
    pub(super) whole: Mutex<Option<Arc<OwnedStorage>>>,
}

impl Elsewhere for SplitValue {
    fn fetch(&self) -> Result<Storage> {
        let Some(whole) = self.whole.lock().clone() else {
            let problem =
                "a value that is split over ranks was wanted outside its region's backward";
            return Err(Error::other(problem));
        };
        let whole = whole.get()?;
        if let Some(own) = self.share.stream
            && let Some(current) = own.device.current_stream()?
            && current != own
        {
            current.wait_for(own)?;
            whole.used_on(current)?;
        }
        Ok(whole)
    }
}
