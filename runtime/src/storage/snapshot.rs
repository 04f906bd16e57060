//! One state of a storage, which stays readable through later writes.
//!
//! Holding a state costs no copy. Just before a write, it gets what it takes to undo that.

use std::sync::Arc;

use parking_lot::Mutex;
use tch_checkpoint_bridge::Storage;

use super::bound::get_within_bounds;
use super::ledger::{Account, Charge, Column};
use super::patch::Patch;
use super::stored::OwnedStorage;
use crate::base::error::Result;
use crate::base::work;

/// What a patch costs to keep and to take back, however few elements it has.
const LEAST_PATCH_BYTES: usize = 1024;

pub(super) struct Held {
    pub(super) account: Arc<Account>,
    bytes: Mutex<Bytes>,
    /// The weight of the patches that lead up to this state.
    chain_bytes: usize,
}

enum Bytes {
    /// The storage itself, or a copy of it.
    Whole(Arc<OwnedStorage>),
    /// Those of a later state, with one write taken back.
    Patched(Box<(Patch, Charge)>, Arc<Held>),
    /// They were overwritten with no notice.
    Lost,
}

/// How a state gets through a write.
pub(super) enum Survival {
    Copy(Arc<OwnedStorage>),
    /// It rests on the storage's next state.
    Patch(Arc<Held>),
}

impl Held {
    pub(super) fn new(stored: Arc<OwnedStorage>, account: Arc<Account>, chain_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            account,
            bytes: Mutex::new(Bytes::Whole(stored)),
            chain_bytes,
        })
    }

    /// Keeps this state, which `stored` is in, readable through a write that is about to happen.
    pub(super) fn survive(&self, stored: Arc<OwnedStorage>, patch: Option<Patch>) -> Result<Survival> {
        // Once a chain of patches outweighs a copy, reading through it costs more than one too.
        let chain_bytes = |patch: &Patch| self.chain_bytes + patch.bytes().max(LEAST_PATCH_BYTES);
        let is_light = |patch: &Patch| self.chain_bytes == 0 || chain_bytes(patch) < stored.bytes;
        let Some(patch) = patch.filter(is_light) else {
            let copy = OwnedStorage::held(stored.get()?.duplicate()?, &self.account);
            self.replace(Some(copy.clone()));
            return Ok(Survival::Copy(copy));
        };
        let next = Self::new(stored, self.account.clone(), chain_bytes(&patch));
        let charge = self.account.charge(Column::Held, patch.bytes());
        *self.bytes.lock() = Bytes::Patched(Box::new((patch, charge)), next.clone());
        Ok(Survival::Patch(next))
    }

    /// The storage has left this state, of which there may be a copy.
    pub(super) fn replace(&self, copy: Option<Arc<OwnedStorage>>) {
        *self.bytes.lock() = copy.map_or(Bytes::Lost, Bytes::Whole);
    }

    /// The size of its storage, or of its patch alone.
    pub(super) fn own_bytes(&self) -> usize {
        match &*self.bytes.lock() {
            Bytes::Whole(stored) => stored.bytes,
            Bytes::Patched(patch, _) => patch.0.bytes(),
            Bytes::Lost => 0,
        }
    }

    /// The bytes of this state, unless they are lost. Only their one owner may write to them.
    pub(super) fn read(self: &Arc<Self>) -> Result<Option<Storage>> {
        let mut patched = Vec::new();
        let mut state = self.clone();
        let newer = loop {
            let next = match &*state.bytes.lock() {
                Bytes::Whole(stored) => break get_within_bounds(stored)?,
                Bytes::Patched(_, next) => next.clone(),
                Bytes::Lost => return Ok(None),
            };
            patched.push(std::mem::replace(&mut state, next));
        };
        if patched.is_empty() {
            return Ok(Some(newer));
        }
        work::count(patched.len());
        let storage = newer.duplicate()?;
        for state in patched.iter().rev() {
            if let Bytes::Patched(patch, _) = &*state.bytes.lock() {
                patch.0.revert(&storage)?;
            }
        }
        Ok(Some(storage))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // A loop, because a chain of patches can be longer than the stack is deep.
        let take = |held: &mut Self| std::mem::replace(held.bytes.get_mut(), Bytes::Lost);
        let mut bytes = take(self);
        while let Bytes::Patched(_, next) = bytes {
            bytes = Arc::into_inner(next).map_or(Bytes::Lost, |mut next| take(&mut next));
        }
    }
}
