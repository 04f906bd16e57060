//! What the runtime knows of one storage, shared by every tape and thread that has seen it.
//!
//! Two kinds of user want different things from a storage that is written later:
//!
//! - A *holder* is a recorded operator that read the storage. Its replay needs the old bytes, so it
//!   has a [`HeldVersion`].
//! - A *saver* is a tensor that autograd saved. The plain run would give backward whatever the
//!   storage has by then, so after a write that no tape replays, savers get the storage itself.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};
use tch::Tensor;
use tch_checkpoint_bridge::{Dense, Storage, StorageId, WeakStorage, unobserved};

use super::account::{Account, Charge, Column};
use super::fingerprint::{Fingerprint, Tolerance};
use super::owned::OwnedStorage;
use super::patch::Patch;
use super::snapshot::{Snapshot, Survival};
use crate::base::error::Result;
use crate::base::lock::{LeafLock, Lock, TRACKED_STORAGE};
use crate::base::work;
use crate::report::WarningKind;

/// A large storage that is read in small pieces is verified this often in one pass over it. The
/// pieces of a split into heads, gates or ranks are mostly larger, and are each verified.
const VERIFICATIONS_IN_A_PASS: usize = 16;
/// Verifying a storage of up to this size takes about as long as recording a few operators.
const ALWAYS_VERIFIED_BYTES: usize = 256 << 10;

static TRACKED: LeafLock<FxHashMap<StorageId, Weak<TrackedStorage>>> =
    LeafLock::new(FxHashMap::with_hasher(FxBuildHasher));

pub(crate) struct TrackedStorage {
    pub(crate) id: StorageId,
    /// The weak handle also keeps the id from being reused, and has the bridge report writes.
    storage: WeakStorage,
    /// The storage was first seen as a weight that needs a gradient, so an optimiser will write it.
    pub(crate) is_trained: bool,
    /// The storage is a step's own data, as opposed to a parameter or a buffer of the model.
    is_activation: AtomicBool,
    /// How many writes it has had, which is the number of its present version.
    writes: AtomicU64,
    users: Lock<Users, TRACKED_STORAGE>,
}

#[derive(Default)]
struct Users {
    owned: Weak<OwnedStorage>,
    /// The snapshot of the present version, if something holds that.
    snapshot: Weak<Snapshot>,
    savers: Option<Savers>,
    checksum: Option<Checksum>,
}

/// The tensors that autograd has saved on a storage.
struct Savers {
    count: usize,
    charge: Charge,
    /// Once this is set, the savers get the storage itself, as in the plain run, and no replay.
    owned: Option<Arc<OwnedStorage>>,
    /// The tensors that `set_data` has moved away, which the plain run's graph would keep alive.
    moved: Vec<Tensor>,
}

/// The fingerprint of the present version, which a region that is checked in full has taken.
#[derive(Clone)]
struct Checksum {
    fingerprint: Fingerprint,
    taken_by: Arc<Account>,
    /// How many more of the storage's bytes may be read before it is verified again.
    unverified_bytes_left: usize,
}

impl TrackedStorage {
    /// The record of a tensor's storage, which is made if there is none.
    pub(crate) fn of(tensor: Dense<'_>) -> Arc<Self> {
        let id = tensor.storage_id();
        let mut all = TRACKED.lock();
        let known = all.entry(id).or_default();
        if let Some(tracked) = known.upgrade() {
            return tracked;
        }
        let tracked = Arc::new(Self {
            id,
            storage: tensor.storage().downgrade(),
            is_trained: tensor.is_parameter(),
            is_activation: AtomicBool::new(false),
            writes: AtomicU64::new(0),
            users: Lock::default(),
        });
        *known = Arc::downgrade(&tracked);
        tracked
    }

    pub(crate) fn find(id: StorageId) -> Option<Arc<Self>> {
        TRACKED.lock().get(&id)?.upgrade()
    }

    /// The storage, if anything still owns it on its device.
    pub(crate) fn storage(&self) -> Option<Storage> {
        self.storage.upgrade()
    }

    /// The runtime's handle, if the runtime owns the storage.
    pub(crate) fn owned(&self) -> Option<Arc<OwnedStorage>> {
        self.users.lock().owned.upgrade()
    }

    /// Whether anything but the runtime owns the storage, and so could still read or write it.
    pub(crate) fn has_other_owners(&self) -> bool {
        match self.owned() {
            Some(owned) => owned.has_other_owners(),
            None => self.storage().is_some(),
        }
    }

    pub(crate) fn is_activation(&self) -> bool {
        self.is_activation.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_as_activation(&self) {
        self.is_activation.store(true, Ordering::Relaxed);
    }

    pub(crate) fn current_version(self: &Arc<Self>) -> StorageVersion {
        StorageVersion {
            tracked: self.clone(),
            writes: self.writes.load(Ordering::Relaxed),
        }
    }

    /// Owns the storage, and charges it if it is an activation.
    pub(crate) fn own(
        &self,
        storage: &Storage,
        account: &Arc<Account>,
        column: Column,
    ) -> Arc<OwnedStorage> {
        self.own_for(&mut self.users.lock(), storage, account, column)
    }

    fn own_for(
        &self,
        users: &mut Users,
        storage: &Storage,
        account: &Arc<Account>,
        column: Column,
    ) -> Arc<OwnedStorage> {
        debug_assert!(storage.id() == self.id);
        let owned = users.owned.upgrade().unwrap_or_else(|| {
            let owned = OwnedStorage::uncharged(storage.clone());
            users.owned = Arc::downgrade(&owned);
            owned
        });
        if self.is_activation() {
            owned.charge(account, column);
        }
        owned
    }

    /// Holds the present version. The runtime's handle to the storage comes with it.
    pub(crate) fn hold(
        self: &Arc<Self>,
        storage: &Storage,
        account: &Arc<Account>,
    ) -> (HeldVersion, Arc<OwnedStorage>) {
        let mut users = self.users.lock();
        let owned = self.own_for(&mut users, storage, account, Column::Held);
        let snapshot = users.snapshot.upgrade().unwrap_or_else(|| {
            let snapshot = Snapshot::of(owned.clone(), account.clone());
            users.snapshot = Arc::downgrade(&snapshot);
            snapshot
        });
        let version = self.current_version();
        (HeldVersion { version, snapshot }, owned)
    }

    /// Whether something holds the present version.
    pub(crate) fn is_held(&self) -> bool {
        self.users.lock().snapshot.strong_count() > 0
    }

    /// Counts a tensor that autograd saves on this storage.
    pub(crate) fn add_saver(self: &Arc<Self>, bytes: usize, account: &Arc<Account>) -> Saver {
        let bytes = if self.is_activation() { bytes } else { 0 };
        let mut users = self.users.lock();
        let savers = users.savers.get_or_insert_with(|| Savers {
            count: 0,
            charge: account.charge(Column::Saved, bytes),
            owned: None,
            moved: Vec::new(),
        });
        savers.count += 1;
        Saver(self.clone())
    }

    /// Whether autograd has saved a tensor on this storage, so that the plain run would keep it.
    pub(crate) fn has_savers(&self) -> bool {
        self.users.lock().savers.is_some()
    }

    /// From now on the savers get the storage itself. Returns nothing if there is no saver, or if the
    /// storage is gone. The bytes are charged to `account`, or else to the first saver's.
    pub(crate) fn hold_for_savers(
        &self,
        account: Option<&Arc<Account>>,
    ) -> Option<Arc<OwnedStorage>> {
        let mut users = self.users.lock();
        let first_savers = &users.savers.as_ref()?.charge.account;
        let account = account.unwrap_or(first_savers).clone();
        let owned = self.own_for(&mut users, &self.storage()?, &account, Column::Held);
        users.savers.as_mut()?.owned = Some(owned.clone());
        Some(owned)
    }

    /// The storage, if [`hold_for_savers`](Self::hold_for_savers) has been called.
    pub(crate) fn held_for_savers(&self) -> Option<Arc<OwnedStorage>> {
        self.users.lock().savers.as_ref()?.owned.clone()
    }

    /// `set_data` is about to put this tensor on another storage.
    pub(crate) fn before_set_data(&self, tensor: Tensor) {
        if let Some(savers) = &mut self.users.lock().savers {
            savers.moved.push(tensor);
        }
    }

    /// Begins a new version, and lets the holders of the old one keep their bytes. Returns the copy,
    /// if that took one. `take_patch` is called only if there are holders.
    pub(crate) fn before_write(
        &self,
        take_patch: impl FnOnce() -> Option<Patch>,
    ) -> Result<Option<Arc<OwnedStorage>>> {
        self.verify()?;
        let mut users = self.users.lock();
        let (Some(snapshot), Some(owned)) = (users.snapshot.upgrade(), users.owned.upgrade())
        else {
            self.begin_version(&mut users);
            return Ok(None);
        };
        let survival = unobserved(|| snapshot.survive(owned, take_patch()))?;
        self.begin_version(&mut users);
        match survival {
            Survival::ByCopy(copy) => Ok(Some(copy)),
            Survival::ByPatch(next) => {
                users.snapshot = Arc::downgrade(&next);
                Ok(None)
            }
        }
    }

    /// Begins a new version after a write that came with no notice. The holders of the old one lose
    /// their bytes, unless the storage is so small that its checksum has them.
    pub(crate) fn after_unseen_write(&self) {
        let mut users = self.users.lock();
        if let Some(snapshot) = users.snapshot.upgrade() {
            let mut old_bytes = None;
            if let Some(checksum) = &users.checksum {
                // Only a full check takes checksums, so the site needs one on every step.
                checksum.taken_by.site().checks.note_unseen_write();
                old_bytes = checksum.fingerprint.original_bytes();
            }
            snapshot.replace(old_bytes.map(|old| OwnedStorage::held(old, &snapshot.account)));
        }
        self.begin_version(&mut users);
        drop(users);
        self.hold_for_savers(None);
    }

    /// Takes a checksum of the present version, unless that has one.
    pub(crate) fn checksum(
        &self,
        storage: &Storage,
        account: &Arc<Account>,
    ) -> Result<Fingerprint> {
        let mut users = self.users.lock();
        if let Some(known) = &users.checksum {
            return Ok(known.fingerprint.clone());
        }
        let fingerprint = Fingerprint::of(storage, Tolerance::Exact)?;
        users.checksum = Some(Checksum {
            fingerprint: fingerprint.clone(),
            taken_by: account.clone(),
            unverified_bytes_left: 0,
        });
        Ok(fingerprint)
    }

    /// Verifies the storage, unless only a small part of it has been read since the last time.
    ///
    /// A recurrence reads one row of its inputs at a time, and verifying all of them for each row would
    /// take a time in the square of the length. A write in between is still found by a later look. That
    /// may be too late to mend it, so a site that is known to write unseen is verified on every read.
    pub(crate) fn verify_before_reading(&self, tensor: Dense<'_>) -> Result<()> {
        let mut users = self.users.lock();
        let Some(checksum) = &mut users.checksum else {
            return Ok(());
        };
        let (read_bytes, storage_bytes) = (tensor.layout().bytes(), tensor.storage().bytes());
        if read_bytes < checksum.unverified_bytes_left
            && !checksum.taken_by.site().checks.has_unseen_writes()
        {
            checksum.unverified_bytes_left -= read_bytes;
            return Ok(());
        }
        if storage_bytes > ALWAYS_VERIFIED_BYTES {
            let share = storage_bytes / VERIFICATIONS_IN_A_PASS;
            checksum.unverified_bytes_left = share.saturating_sub(read_bytes);
        }
        drop(users);
        self.verify()
    }

    /// If the present version has a checksum, looks for a write since then that came with no notice.
    pub(crate) fn verify(&self) -> Result<()> {
        let Some(checksum) = self.users.lock().checksum.clone() else {
            return Ok(());
        };
        let Some(storage) = self.storage() else {
            return Ok(());
        };
        work::count(storage.bytes() / ALWAYS_VERIFIED_BYTES);
        if checksum.fingerprint.is_still_that_of(&storage)? {
            return Ok(());
        }
        self.after_unseen_write();
        let site = checksum.taken_by.site();
        site.checks.note_unseen_write();
        let message = format!(
            "a tensor of the region at {} was written through a raw pointer, so each of its steps \
             is checked, which takes time; call `tch_checkpoint::foreign_write` after that write",
            site.place
        );
        checksum.taken_by.warn(WarningKind::UnseenWrite, message);
        Ok(())
    }

    fn begin_version(&self, users: &mut Users) {
        self.writes.fetch_add(1, Ordering::Relaxed);
        users.snapshot = Weak::new();
        users.checksum = None;
    }
}

impl Drop for TrackedStorage {
    fn drop(&mut self) {
        let mut all = TRACKED.lock();
        // Another thread may have made a new record for the same storage in the meantime.
        let is_own = |known: &Weak<Self>| known.strong_count() == 0;
        if all.get(&self.id).is_some_and(is_own) {
            all.remove(&self.id);
        }
    }
}

/// A storage between two of its writes. It owns no bytes.
#[derive(Clone)]
pub(crate) struct StorageVersion {
    pub(crate) tracked: Arc<TrackedStorage>,
    writes: u64,
}

impl StorageVersion {
    pub(crate) fn is_current(&self) -> bool {
        self.tracked.writes.load(Ordering::Relaxed) == self.writes
    }

    /// The storage, if it is alive and has not been written since.
    pub(crate) fn storage(&self) -> Option<Storage> {
        let storage = self.tracked.storage()?;
        self.is_current().then_some(storage)
    }
}

/// A version that stays readable, whatever is written to its storage later.
pub(crate) struct HeldVersion {
    pub(crate) version: StorageVersion,
    snapshot: Arc<Snapshot>,
}

impl HeldVersion {
    /// The version's bytes, unless a write that came with no notice has destroyed them.
    pub(crate) fn read(&self) -> Result<Option<Storage>> {
        self.snapshot.read()
    }

    /// A number that all holders of this version share, and no others.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.snapshot).addr()
    }

    /// The size of the copy or the patch that the version got when its storage was written.
    pub(crate) fn copied_bytes(&self) -> usize {
        if self.version.is_current() {
            return 0;
        }
        self.snapshot.own_bytes()
    }
}

/// Counts as one of a storage's savers until it is dropped.
pub(crate) struct Saver(pub(crate) Arc<TrackedStorage>);

impl Drop for Saver {
    fn drop(&mut self) {
        let mut users = self.0.users.lock();
        let Some(savers) = &mut users.savers else {
            return;
        };
        savers.count -= 1;
        if savers.count == 0 {
            let savers = users.savers.take();
            // A moved tensor's history may have saved tensors of its own, which take locks to drop.
            drop(users);
            drop(savers);
        }
    }
}
