//! A storage that the runtime owns.
//!
//! All that hold or keep one storage share one [`OwnedStorage`]. So its bytes are charged once, and
//! libtorch's own reference count tells whether anything but the runtime still has them.

use std::any::Any;
use std::sync::Arc;

use tch_checkpoint_bridge::{Device, Storage};

use super::account::{Account, Charge, Column};
use crate::base::error::Result;
use crate::base::lock::LeafLock;

/// Bytes that an add-on has taken off their device, and that it brings back on demand.
pub(crate) trait Elsewhere: Any + Send + Sync {
    /// The bytes on their device, ready for this thread's stream.
    fn fetch(&self) -> Result<Storage>;
}

pub(crate) struct OwnedStorage {
    pub(crate) device: Device,
    pub(crate) bytes: usize,
    location: LeafLock<Location>,
}

enum Location {
    OnDevice {
        storage: Storage,
        /// A parameter or a buffer has no charge, since the model owns it in any case.
        charge: Option<Charge>,
    },
    Elsewhere(Arc<dyn Elsewhere>),
}

impl OwnedStorage {
    pub(crate) fn uncharged(storage: Storage) -> Arc<Self> {
        Arc::new(Self {
            device: storage.device(),
            bytes: storage.bytes(),
            location: LeafLock::new(Location::OnDevice {
                storage,
                charge: None,
            }),
        })
    }

    /// Owns a storage that the runtime made for itself, and charges it as held.
    pub(crate) fn held(storage: Storage, account: &Arc<Account>) -> Arc<Self> {
        let owned = Self::uncharged(storage);
        owned.charge(account, Column::Held);
        owned
    }

    /// A step counts a storage once: for the first region that holds it, or else that keeps it.
    pub(crate) fn charge(&self, account: &Arc<Account>, column: Column) {
        let mut location = self.location.lock();
        let Location::OnDevice { charge, .. } = &mut *location else {
            return;
        };
        if let Some(old) = charge {
            let is_held_in_step =
                old.column == Column::Held && old.account.is_in_same_step(account);
            if column == Column::Kept || is_held_in_step {
                return;
            }
        }
        *charge = Some(account.charge(column, self.bytes));
    }

    pub(crate) fn is_charged(&self) -> bool {
        match &*self.location.lock() {
            Location::OnDevice { charge, .. } => charge.is_some(),
            Location::Elsewhere(_) => true,
        }
    }

    /// Whether something else owns the storage too, so that letting go of it would free nothing.
    pub(crate) fn has_other_owners(&self) -> bool {
        match &*self.location.lock() {
            Location::OnDevice { storage, .. } => !storage.is_unique(),
            Location::Elsewhere(_) => false,
        }
    }

    /// The bytes on their device, ready for this thread's stream.
    pub(crate) fn get(&self) -> Result<Storage> {
        let elsewhere = match &*self.location.lock() {
            Location::OnDevice { storage, .. } => return Ok(storage.clone()),
            Location::Elsewhere(elsewhere) => elsewhere.clone(),
        };
        // Fetching allocates, so it happens outside the lock.
        elsewhere.fetch()
    }

    /// Where an add-on has put the bytes, if it has moved them.
    pub(crate) fn elsewhere(&self) -> Option<Arc<dyn Elsewhere>> {
        match &*self.location.lock() {
            Location::OnDevice { .. } => None,
            Location::Elsewhere(elsewhere) => Some(elsewhere.clone()),
        }
    }

    /// Lets go of the storage and its charge. Nothing may write to it any more.
    pub(crate) fn move_to(&self, elsewhere: Arc<dyn Elsewhere>) {
        *self.location.lock() = Location::Elsewhere(elsewhere);
    }
}
