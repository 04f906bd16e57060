//! One rank's part of a storage's bytes, and the storage that is put together from all of them.

use std::sync::Arc;

use parking_lot::Mutex;
use tch_checkpoint_bridge::{Storage, Stream};

use super::group::Ranks;
use crate::base::error::{Error, Result};
use crate::graph::SpanId;
use crate::storage::bound::make_room;
use crate::storage::tracked::StorageVersion;
use crate::storage::fingerprint::{Blame, Fingerprint, Tolerance};
use crate::storage::account::Account;
use crate::storage::owned::OwnedStorage;

/// Collectives are fastest on aligned addresses.
const ALIGNMENT: usize = 16;

/// A copy of this rank's part of a storage, and then of the few bytes that are in no rank's part.
pub(crate) struct Share {
    /// The state that it was taken of.
    pub(crate) moment: StorageVersion,
    pub(crate) stored: Arc<OwnedStorage>,
    pub(crate) ranks: Ranks,
    pub(super) whole_bytes: usize,
    pub(super) fingerprint: Fingerprint,
    pub(super) account: Arc<Account>,
    stream: Option<Stream>,
}

fn part_bytes(whole_bytes: usize, ranks: &Ranks) -> usize {
    whole_bytes / ranks.size / ALIGNMENT * ALIGNMENT
}

impl Share {
    /// Whether each rank would get any of so many bytes.
    pub(crate) fn is_possible(bytes: usize, ranks: &Ranks) -> bool {
        part_bytes(bytes, ranks) > 0
    }

    pub(crate) fn take(
        (storage, moment): (&Storage, StorageVersion),
        ranks: &Ranks,
        account: &Arc<Account>,
    ) -> Result<Self> {
        let (device, whole_bytes) = (storage.device(), storage.bytes());
        let part = part_bytes(whole_bytes, ranks);
        let (own, rest) = (ranks.rank * part, ranks.size * part..whole_bytes);
        let copy = Storage::allocate(device, part + rest.len())?;
        copy.queue_copy_from(0, storage, own..own + part)?;
        copy.queue_copy_from(part, storage, rest)?;
        Ok(Self {
            moment,
            stored: OwnedStorage::held(copy, account),
            ranks: ranks.clone(),
            whole_bytes,
            fingerprint: Fingerprint::without_waiting(storage, Tolerance::Exact)?,
            account: account.clone(),
            stream: device.current_stream()?,
        })
    }

    /// Does all of a gather that can fail on this rank alone.
    pub(super) fn prepare(&self) -> Result<Assembly<'_>> {
        self.on_its_stream(|| {
            make_room(self.stored.device, self.whole_bytes);
            let whole = Storage::allocate(self.stored.device, self.whole_bytes)?;
            let (own, part) = (
                self.stored.get()?,
                part_bytes(self.whole_bytes, &self.ranks),
            );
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
        let (ranks, account) = (&share.ranks, &share.account);
        let part = part_bytes(share.whole_bytes, ranks) as i64;
        share.on_its_stream(|| {
            let parts = (whole.byte_view()?).f_narrow(0, 0, ranks.size as i64 * part)?;
            ranks.all_gather(&parts, &own.byte_view()?.f_narrow(0, 0, part)?)?;
            if is_checked {
                let blame = Blame {
                    site: account.site(),
                    error: Error::BadGather,
                };
                let verdicts = &account.ledger.verdicts;
                verdicts.compare_now(&share.fingerprint, &whole, blame)?;
            }
            Ok(OwnedStorage::held(whole, account))
        })
    }
}

/// A value of the tape that is whole only while backward is within `scope`.
pub(crate) struct Split {
    pub(crate) scope: SpanId,
    pub(crate) share: Arc<Share>,
    pub(super) whole: Mutex<Option<Arc<OwnedStorage>>>,
}

impl Split {
    pub(crate) fn new(scope: SpanId, share: Arc<Share>) -> Arc<Self> {
        Arc::new(Self {
            scope,
            share,
            whole: Mutex::new(None),
        })
    }

    /// Its bytes, ready for this thread's stream.
    pub(crate) fn get(&self) -> Result<Storage> {
        let refusal = "a value that is split over ranks was wanted outside its region's backward";
        let whole = self.whole.lock().clone();
        let whole = whole.ok_or_else(|| Error::Refused(refusal.into()))?.get()?;
        if let Some(own) = self.share.stream
            && let Some(current) = own.device.current_stream()?.filter(|it| *it != own)
        {
            current.wait_for(own)?;
            whole.used_on(current)?;
        }
        Ok(whole)
    }
}
