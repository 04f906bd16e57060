//! The storages that a step's earlier regions made, and that the model still has.
//!
//! A later region must know such a storage for an activation, to count its bytes. If it has no
//! history, as after a frozen layer, nothing else tells it from one of the model's buffers.

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{Storage, StorageId, WeakStorage};

use crate::base::work;

#[derive(Default)]
pub(super) struct Survivors {
    /// A weak handle keeps the id from being reused.
    storages: FxHashMap<StorageId, WeakStorage>,
    count_after_sweep: usize,
}

impl Survivors {
    pub(super) fn add(&mut self, storage: &Storage) {
        // Sweeping only when the count has doubled keeps the time linear.
        if self.storages.len() > 2 * self.count_after_sweep {
            work::count(self.storages.len());
            self.storages.retain(|_, weak| weak.upgrade().is_some());
            self.count_after_sweep = self.storages.len();
        }
        self.storages.insert(storage.id(), storage.downgrade());
    }

    pub(super) fn contains(&self, id: StorageId) -> bool {
        self.storages.contains_key(&id)
    }
}
