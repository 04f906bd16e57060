//! Values that regions hold until backward: their inputs, and the results that they keep.
//!
//! Holding a value costs no copy. When a region is about to write to a held storage, the holders
//! get what they need to rebuild the old bytes. Any other write is an error in backward.

mod patch;
mod watch;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tch_checkpoint_bridge::{Storage, StorageId};

pub(crate) use self::patch::Patch;
pub(crate) use self::watch::Watch;
use crate::fault::{Fault, Result};
use crate::offload::Movable;

/// What a patch costs to keep and to take back, however few elements it has.
const LEAST_PATCH_BYTES: usize = 1024;

/// The newest held state of each storage, so that all regions share it.
static NEWEST: Mutex<FxHashMap<StorageId, Weak<Held>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// One state of one storage.
pub(crate) struct Held {
    storage: Arc<Movable>,
    history: Mutex<History>,
    /// The weight of the patches that lead up to this state.
    chain_bytes: usize,
    is_activation: AtomicBool,
    /// The last step whose figures include it.
    counted_in: AtomicU64,
}

enum History {
    /// The storage has these bytes, unless the watch has seen a change.
    Current(Watch),
    /// The bytes of a later state, with one write taken back.
    Patched(Box<Patch>, Arc<Held>),
    Copied(Arc<Movable>),
}

impl Held {
    /// Holds the state that `storage` is in now.
    pub(crate) fn hold(storage: &Storage, watch: &Watch) -> Arc<Self> {
        let last = NEWEST.lock().get(&storage.id()).and_then(Weak::upgrade);
        match last {
            Some(last) if last.watch_too(watch) => last,
            Some(last) => Self::new(last.storage.clone(), watch, 0),
            None => Self::new(Movable::new(storage.clone()), watch, 0),
        }
    }

    fn new(storage: Arc<Movable>, watch: &Watch, chain_bytes: usize) -> Arc<Self> {
        let held = Arc::new(Self {
            storage,
            history: Mutex::new(History::Current(watch.clone())),
            chain_bytes,
            is_activation: AtomicBool::new(false),
            counted_in: AtomicU64::new(0),
        });
        NEWEST
            .lock()
            .insert(held.storage.id(), Arc::downgrade(&held));
        held
    }

    /// Adds to its watch if this is still the storage's state, and says whether it is.
    fn watch_too(&self, watch: &Watch) -> bool {
        match &mut *self.history.lock() {
            History::Current(known) if known.is_unchanged() => known.extend(watch),
            _ => return false,
        }
        true
    }

    /// The state that a storage is in now, if something holds it.
    pub(crate) fn newest(id: StorageId) -> Option<Arc<Self>> {
        let held = NEWEST.lock().get(&id)?.upgrade()?;
        let is_current =
            matches!(&*held.history.lock(), History::Current(watch) if watch.is_unchanged());
        is_current.then_some(held)
    }

    /// Keeps this state readable through a write that is about to happen. With a patch, that rests
    /// on the next state, which the caller must [`settle`](Self::settle) after the write.
    pub(crate) fn outlive_write(
        &self,
        patch: Option<Patch>,
        watch: &Watch,
    ) -> Result<Option<Arc<Self>>> {
        // Once a chain of patches outweighs a copy, reading through it costs more than one too.
        let chain_bytes = |patch: &Patch| self.chain_bytes + patch.bytes().max(LEAST_PATCH_BYTES);
        let patch = patch
            .filter(|patch| self.chain_bytes == 0 || chain_bytes(patch) < self.storage.bytes());
        let Some(patch) = patch else {
            *self.history.lock() = History::Copied(Movable::new(self.live()?.duplicate()?));
            return Ok(None);
        };
        let next = Self::new(self.storage.clone(), watch, chain_bytes(&patch));
        let patched = History::Patched(Box::new(patch), next.clone());
        if let History::Current(known) = std::mem::replace(&mut *self.history.lock(), patched) {
            next.watch_too(&known);
        }
        Ok(Some(next))
    }

    /// Accepts the version bump that follows a recorded write.
    pub(crate) fn settle(&self) {
        if let History::Current(watch) = &mut *self.history.lock() {
            watch.settle();
        }
    }

    /// The storage as it is now, which is what a saved tensor sees in the plain run.
    pub(crate) fn live(&self) -> Result<Storage> {
        self.storage.get()
    }

    /// The bytes of this state. The caller must not write to them.
    pub(crate) fn read(self: &Arc<Self>) -> Result<Storage> {
        let mut patched = Vec::new();
        let mut state = self.clone();
        let newer = loop {
            let next = match &*state.history.lock() {
                History::Current(watch) if watch.is_unchanged() => break state.live()?,
                History::Current(_) => return Err(Fault::InputChanged),
                History::Copied(copy) => break copy.get()?,
                History::Patched(_, next) => next.clone(),
            };
            patched.push(std::mem::replace(&mut state, next));
        };
        if patched.is_empty() {
            return Ok(newer);
        }
        let bytes = newer.duplicate()?;
        for state in patched.iter().rev() {
            if let History::Patched(patch, _) = &*state.history.lock() {
                patch.revert(&bytes)?;
            }
        }
        Ok(bytes)
    }

    /// It is a step's own data, as opposed to a parameter or a buffer.
    pub(crate) fn mark_as_activation(&self) {
        self.is_activation.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_activation(&self) -> bool {
        self.is_activation.load(Ordering::Relaxed)
    }

    /// Its storage, and its copy of the old bytes, each with whether the figures count it.
    pub(crate) fn movables(&self) -> [Option<(Arc<Movable>, bool)>; 2] {
        let copy = match &*self.history.lock() {
            History::Copied(copy) => Some((copy.clone(), false)),
            _ => None,
        };
        [Some((self.storage.clone(), self.is_activation())), copy]
    }

    /// The bytes that count against a budget. A parameter's do not, as the model owns them too.
    pub(crate) fn own_bytes(&self) -> usize {
        let is_own = self.is_activation() || self.storage.is_here_and_unshared();
        let old = match &*self.history.lock() {
            History::Current(_) => 0,
            History::Patched(patch, _) => patch.bytes(),
            History::Copied(copy) => copy.bytes(),
        };
        old + if is_own { self.storage.bytes() } else { 0 }
    }

    /// The size of an activation the first time that a step asks, and otherwise zero.
    pub(crate) fn count_once(&self, step: u64) -> usize {
        let is_new = self.is_activation() && self.counted_in.swap(step, Ordering::Relaxed) != step;
        if is_new { self.storage.bytes() } else { 0 }
    }

    fn take_next(&mut self) -> Option<Arc<Self>> {
        match std::mem::replace(self.history.get_mut(), History::Current(Watch::default())) {
            History::Patched(_, next) => Some(next),
            _ => None,
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let id = self.storage.id();
        let mut newest = NEWEST.lock();
        if newest.get(&id).is_some_and(|held| held.strong_count() == 0) {
            newest.remove(&id);
        }
        drop(newest);
        // A loop, because a chain of patches can be longer than the stack is deep.
        let mut next = self.take_next();
        while let Some(mut held) = next.and_then(Arc::into_inner) {
            next = held.take_next();
        }
    }
}
