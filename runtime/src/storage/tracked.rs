//! What the runtime knows of one storage, shared by every graph and thread that has seen it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tch::Tensor;
use tch_checkpoint_bridge::{Dense, Storage, StorageId, WeakStorage, unobserved};

use super::fingerprint::{Fingerprint, Tolerance};
use super::held::{Held, Survival};
use super::ledger::{Account, Charge, Column};
use super::patch::Patch;
use super::stored::OwnedStorage;
use crate::base::error::Result;
use crate::base::site::Warning;

static BUFFERS: Mutex<FxHashMap<StorageId, Weak<TrackedStorage>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

pub(crate) struct TrackedStorage {
    id: StorageId,
    /// Also keeps the id from being reused, and has libtorch report writes.
    storage: WeakStorage,
    /// It was first seen as a weight that needs a gradient, so an optimiser is likely to write it.
    pub(crate) is_trained: bool,
    writes: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It is a step's own data, as opposed to a parameter or a buffer of the model.
    is_activation: bool,
    stored: Weak<OwnedStorage>,
    /// Its present state, if something holds that.
    held: Weak<Held>,
    savers: Option<Savers>,
    /// Of its present state, with the checked region that took it.
    checksum: Option<(Fingerprint, Arc<Account>)>,
}

/// The tensors that autograd has saved on a storage.
struct Savers {
    count: usize,
    charge: Charge,
    /// If it is set, they get the storage as it is then, as in the plain run, and no replay.
    stored: Option<Arc<OwnedStorage>>,
    /// Those that `set_data` moved, which the plain run's graph would keep alive.
    moved: Vec<Tensor>,
}

impl TrackedStorage {
    pub(crate) fn of(tensor: Dense<'_>) -> Arc<Self> {
        let id = tensor.storage_id();
        let mut buffers = BUFFERS.lock();
        let known = buffers.entry(id).or_default();
        known.upgrade().unwrap_or_else(|| {
            let buffer = Arc::new(Self {
                id,
                storage: tensor.storage().downgrade(),
                is_trained: tensor.is_parameter(),
                writes: AtomicU64::new(0),
                state: Mutex::default(),
            });
            *known = Arc::downgrade(&buffer);
            buffer
        })
    }

    pub(crate) fn find(id: StorageId) -> Option<Arc<Self>> {
        BUFFERS.lock().get(&id)?.upgrade()
    }

    /// The storage, if anything still owns it on its device.
    pub(crate) fn storage(&self) -> Option<Storage> {
        self.storage.upgrade()
    }

    pub(crate) fn stored(&self) -> Option<Arc<OwnedStorage>> {
        self.state.lock().stored.upgrade()
    }

    pub(crate) fn id(&self) -> StorageId {
        self.id
    }

    pub(crate) fn is_activation(&self) -> bool {
        self.state.lock().is_activation
    }

    /// Whether autograd has saved a tensor on it, so that the plain run would keep it alive.
    pub(crate) fn is_saved(&self) -> bool {
        self.state.lock().savers.is_some()
    }

    pub(crate) fn mark_as_activation(&self) {
        self.state.lock().is_activation = true;
    }

    /// Its present state.
    pub(crate) fn now(self: &Arc<Self>) -> StorageVersion {
        StorageVersion {
            buffer: self.clone(),
            writes: self.writes.load(Ordering::Relaxed),
        }
    }

    /// Owns the storage, and charges it if it is an activation.
    pub(crate) fn own(&self, storage: &Storage, by: &Arc<Account>, column: Column) -> Arc<OwnedStorage> {
        self.state.lock().own(storage, by, column)
    }

    /// Holds its present state.
    pub(crate) fn hold(
        self: &Arc<Self>,
        storage: &Storage,
        by: &Arc<Account>,
    ) -> (Hold, Arc<OwnedStorage>) {
        let state = &mut *self.state.lock();
        let stored = state.own(storage, by, Column::Held);
        let new = || Held::new(stored.clone(), by.clone(), 0);
        let held = state.held.upgrade().unwrap_or_else(new);
        state.held = Arc::downgrade(&held);
        let moment = self.now();
        (Hold { moment, held }, stored)
    }

    pub(crate) fn is_held(&self) -> bool {
        self.state.lock().held.strong_count() > 0
    }

    /// Counts a tensor that autograd saves on it.
    pub(crate) fn save(self: &Arc<Self>, bytes: usize, by: &Arc<Account>) -> Saver {
        let state = &mut *self.state.lock();
        let bytes = if state.is_activation { bytes } else { 0 };
        let savers = state.savers.get_or_insert_with(|| Savers {
            count: 0,
            charge: by.charge(Column::Saved, bytes),
            stored: None,
            moved: Vec::new(),
        });
        savers.count += 1;
        Saver(self.clone())
    }

    /// From now on its saved tensors get the storage itself.
    pub(crate) fn hold_for_savers(&self, by: Option<&Arc<Account>>) -> Option<Arc<OwnedStorage>> {
        let state = &mut *self.state.lock();
        let by = by.unwrap_or(&state.savers.as_ref()?.charge.account).clone();
        let stored = state.own(&self.storage()?, &by, Column::Held);
        Some(state.savers.as_mut()?.stored.insert(stored).clone())
    }

    pub(crate) fn held_for_savers(&self) -> Option<Arc<OwnedStorage>> {
        self.state.lock().savers.as_ref()?.stored.clone()
    }

    pub(crate) fn before_set_data(&self, tensor: Tensor) {
        if let Some(savers) = &mut self.state.lock().savers {
            savers.moved.push(tensor);
        }
    }

    /// Lets its holders keep their bytes through a write. Returns the copy, if that took one.
    pub(crate) fn before_write(
        &self,
        patch: impl FnOnce() -> Option<Patch>,
    ) -> Result<Option<Arc<OwnedStorage>>> {
        self.verify()?;
        let state = &mut *self.state.lock();
        let survival = match state.held.upgrade().zip(state.stored.upgrade()) {
            Some((held, stored)) => Some(unobserved(|| held.survive(stored, patch()))?),
            None => None,
        };
        self.advance(state);
        match survival {
            Some(Survival::Copy(copy)) => return Ok(Some(copy)),
            Some(Survival::Patch(next)) => state.held = Arc::downgrade(&next),
            None => {}
        }
        Ok(None)
    }

    /// It was written with no notice. Its holders lose their bytes, unless a checksum has them.
    pub(crate) fn after_unseen_write(&self) {
        let mut state = self.state.lock();
        if let Some(held) = state.held.upgrade() {
            let old = state.checksum.as_ref().and_then(|(checksum, by)| {
                // Only a checked region has these bytes.
                by.site().note_unseen_write();
                checksum.bytes()
            });
            held.replace(old.map(|old| OwnedStorage::held(old, &held.account)));
        }
        self.advance(&mut state);
        drop(state);
        self.hold_for_savers(None);
    }

    /// Takes a checksum of its present state, unless it has one.
    pub(crate) fn checksum(&self, storage: &Storage, by: &Arc<Account>) -> Result<Fingerprint> {
        let checksum = &mut self.state.lock().checksum;
        Ok(match checksum {
            Some((known, _)) => known.clone(),
            None => {
                let taken = Fingerprint::of(storage, Tolerance::Exact)?;
                *checksum = Some((taken.clone(), by.clone()));
                taken
            }
        })
    }

    /// Looks for a write since the checksum, if there is one, and if so treats it as a new state.
    pub(crate) fn verify(&self) -> Result<()> {
        let Some((checksum, by)) = self.state.lock().checksum.clone() else {
            return Ok(());
        };
        if (self.storage()).map_or(Ok(true), |storage| checksum.is_still_that_of(&storage))? {
            return Ok(());
        }
        self.after_unseen_write();
        let site = by.site();
        site.note_unseen_write();
        let warning = format!(
            "a tensor of the region at {} was written through a raw pointer, so each of its steps \
             is checked, which takes time; call `tch_checkpoint::foreign_write` after that write",
            site.place
        );
        if site.warn_once(Warning::UnseenWrite, &warning) {
            by.ledger.note(warning);
        }
        Ok(())
    }

    fn advance(&self, state: &mut State) {
        self.writes.fetch_add(1, Ordering::Relaxed);
        (state.held, state.checksum) = (Weak::new(), None);
    }
}

impl State {
    fn own(&mut self, storage: &Storage, by: &Arc<Account>, column: Column) -> Arc<OwnedStorage> {
        let stored = (self.stored.upgrade()).unwrap_or_else(|| OwnedStorage::new(storage.clone()));
        self.stored = Arc::downgrade(&stored);
        if self.is_activation {
            stored.charge(by, column);
        }
        stored
    }
}

impl Drop for TrackedStorage {
    fn drop(&mut self) {
        let mut buffers = BUFFERS.lock();
        if (buffers.get(&self.id)).is_some_and(|known| known.strong_count() == 0) {
            buffers.remove(&self.id);
        }
    }
}

/// A state that a storage was in. It owns no bytes.
#[derive(Clone)]
pub(crate) struct StorageVersion {
    pub(crate) buffer: Arc<TrackedStorage>,
    writes: u64,
}

impl StorageVersion {
    pub(crate) fn is_current(&self) -> bool {
        self.buffer.writes.load(Ordering::Relaxed) == self.writes
    }

    /// The storage, if it is alive and still in this state.
    pub(crate) fn storage(&self) -> Option<Storage> {
        self.buffer.storage().filter(|_| self.is_current())
    }
}

/// A state that stays readable.
pub(crate) struct Hold {
    pub(crate) moment: StorageVersion,
    held: Arc<Held>,
}

impl Hold {
    /// Its bytes, unless an unseen write has destroyed them.
    pub(crate) fn read(&self) -> Result<Option<Storage>> {
        self.held.read()
    }

    /// Tells its state from every other that is held.
    pub(crate) fn state_id(&self) -> usize {
        Arc::as_ptr(&self.held).addr()
    }

    /// The size of the copy or the patch that it got when its storage was written.
    pub(crate) fn copied_bytes(&self) -> usize {
        if self.moment.is_current() {
            return 0;
        }
        self.held.own_bytes()
    }
}

/// One tensor that autograd has saved.
pub(crate) struct Saver(pub(crate) Arc<TrackedStorage>);

impl Drop for Saver {
    fn drop(&mut self) {
        let last = self.0.state.lock().savers.take_if(|savers| {
            savers.count -= 1;
            savers.count == 0
        });
        // Outside the lock, since a moved tensor's history may have saved tensors of its own.
        drop(last);
    }
}
