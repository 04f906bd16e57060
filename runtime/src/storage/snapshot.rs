//! The bytes of one version of a storage, which stay readable through later writes.
//!
//! A snapshot starts as a handle to the storage itself, so it costs no copy. Just before a write it
//! gets what it takes to undo that write: a copy of the storage, or a patch if the write is small.
//! A cache that is filled row by row thus has a chain of snapshots, each a patch on the next:
//!
//! ```text
//!   version 0             version 1             version 2
//!   old row 0  -------->  old row 1  -------->  the storage
//! ```

use std::sync::Arc;

use tch_checkpoint_bridge::Storage;

use super::account::{Account, Charge, Column};
use super::owned::OwnedStorage;
use super::patch::Patch;
use crate::base::error::Result;
use crate::base::lock::{Lock, SNAPSHOT};
use crate::base::work;

/// A patch counts as at least this large, which is about what its tensors' own headers take.
const LEAST_PATCH_BYTES: usize = 1024;

pub(super) struct Snapshot {
    /// A copy or a patch is charged to this account.
    pub(super) account: Arc<Account>,
    contents: Lock<Contents, SNAPSHOT>,
    /// The size of the patches that lead up to this snapshot.
    chain_bytes: usize,
}

enum Contents {
    /// The storage itself, or a copy of it.
    Whole(Arc<OwnedStorage>),
    Patched(Box<Patched>),
    /// The bytes were overwritten with no notice.
    Lost,
}

/// The bytes of the next version, with one write taken back.
struct Patched {
    patch: Patch,
    next: Arc<Snapshot>,
    _charge: Charge,
}

/// How a snapshot has got through a write.
pub(super) enum Survival {
    ByCopy(Arc<OwnedStorage>),
    /// It rests on this snapshot of the storage's next version.
    ByPatch(Arc<Snapshot>),
}

impl Snapshot {
    pub(super) fn of(owned: Arc<OwnedStorage>, account: Arc<Account>) -> Arc<Self> {
        Self::in_chain(owned, account, 0)
    }

    fn in_chain(owned: Arc<OwnedStorage>, account: Arc<Account>, chain_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            account,
            contents: Lock::new(Contents::Whole(owned)),
            chain_bytes,
        })
    }

    /// Stays readable through a write to `owned` that is about to happen.
    pub(super) fn survive(
        &self,
        owned: Arc<OwnedStorage>,
        patch: Option<Patch>,
    ) -> Result<Survival> {
        if let Some(patch) = patch {
            let chain_bytes = self.chain_bytes + patch.bytes().max(LEAST_PATCH_BYTES);
            // Once a chain of patches outweighs a copy, reading through it costs more than one too.
            if self.chain_bytes == 0 || chain_bytes < owned.bytes {
                let next = Self::in_chain(owned, self.account.clone(), chain_bytes);
                *self.contents.lock() = Contents::Patched(Box::new(Patched {
                    _charge: self.account.charge(Column::Held, patch.bytes()),
                    patch,
                    next: next.clone(),
                }));
                return Ok(Survival::ByPatch(next));
            }
        }
        let copy = OwnedStorage::held(owned.get()?.duplicate()?, &self.account);
        self.replace(Some(copy.clone()));
        Ok(Survival::ByCopy(copy))
    }

    /// Takes a copy in place of the storage. Without a copy, the bytes are lost.
    pub(super) fn replace(&self, copy: Option<Arc<OwnedStorage>>) {
        *self.contents.lock() = match copy {
            Some(copy) => Contents::Whole(copy),
            None => Contents::Lost,
        };
    }

    /// The size of its storage, or of its patch alone.
    pub(super) fn own_bytes(&self) -> usize {
        match &*self.contents.lock() {
            Contents::Whole(owned) => owned.bytes,
            Contents::Patched(patched) => patched.patch.bytes(),
            Contents::Lost => 0,
        }
    }

    /// The bytes, unless they are lost. The caller may write to them only if it is their one owner.
    pub(super) fn read(self: &Arc<Self>) -> Result<Option<Storage>> {
        let mut chain = Vec::new();
        let mut snapshot = self.clone();
        let newest = loop {
            let next = match &*snapshot.contents.lock() {
                Contents::Whole(owned) => break owned.get()?,
                Contents::Patched(patched) => patched.next.clone(),
                Contents::Lost => return Ok(None),
            };
            chain.push(std::mem::replace(&mut snapshot, next));
        };
        if chain.is_empty() {
            return Ok(Some(newest));
        }
        work::count(chain.len());
        let storage = newest.duplicate()?;
        for snapshot in chain.iter().rev() {
            if let Contents::Patched(patched) = &*snapshot.contents.lock() {
                patched.patch.revert(&storage)?;
            }
        }
        Ok(Some(storage))
    }

    fn take_contents(&mut self) -> Contents {
        std::mem::replace(self.contents.get_mut(), Contents::Lost)
    }
}

impl Drop for Snapshot {
    /// This is a loop, because a chain of patches can be longer than the stack is deep.
    fn drop(&mut self) {
        let mut contents = self.take_contents();
        while let Contents::Patched(patched) = contents {
            let Some(mut next) = Arc::into_inner(patched.next) else {
                return;
            };
            contents = next.take_contents();
        }
    }
}
