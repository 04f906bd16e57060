//! Counts a storage that several regions save once, as the plain run holds it once.

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{StorageId, WeakStorage};

/// The saved storages that outlived a region. The handles keep their ids from being reused.
#[derive(Default)]
pub(super) struct Savings(FxHashMap<StorageId, WeakStorage>);

impl Savings {
    /// Notes a saved storage, and says whether no earlier region saved it.
    pub(super) fn is_new(&mut self, storage: &WeakStorage) -> bool {
        let Some(alive) = storage.upgrade() else {
            return true;
        };
        // A step that never runs backward must not grow for ever.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, known| known.upgrade().is_some());
        }
        self.0.insert(alive.id(), storage.clone()).is_none()
    }
}
