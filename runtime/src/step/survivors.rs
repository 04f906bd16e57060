//! The storages that earlier regions made and the model still has.
//!
//! Without a history, nothing else tells such an activation from one of the model's buffers.

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::{Storage, StorageId, WeakStorage};

use crate::base::work;

#[derive(Default)]
pub(crate) struct Survivors {
    /// A weak handle keeps the id from being reused.
    storages: FxHashMap<StorageId, WeakStorage>,
    count_after_sweep: usize,
}

impl Survivors {
    pub(crate) fn add(&mut self, storage: &Storage) {
        if self.storages.len() > 2 * self.count_after_sweep {
            work::count(self.storages.len());
            self.storages.retain(|_, weak| weak.upgrade().is_some());
            self.count_after_sweep = self.storages.len();
        }
        self.storages.insert(storage.id(), storage.downgrade());
    }

    pub(crate) fn contains(&self, id: StorageId) -> bool {
        self.storages.contains_key(&id)
    }
}
