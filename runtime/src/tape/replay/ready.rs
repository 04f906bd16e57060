//! The values that backward has made or fetched, and that still have a use.

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::Storage;

use crate::graph::ValueId;

#[derive(Default)]
pub(super) struct Ready {
    values: FxHashMap<ValueId, ReadyValue>,
    added_bytes: usize,
}

struct ReadyValue {
    storage: Storage,
    added_bytes: usize,
}

impl Ready {
    /// Adds a value that replay has allocated.
    pub(super) fn insert_made(&mut self, value: ValueId, storage: Storage) {
        let added_bytes = storage.bytes();
        self.insert(
            value,
            ReadyValue {
                storage,
                added_bytes,
            },
        );
    }

    /// Adds a value whose bytes are counted already, as held or as kept.
    pub(super) fn insert_counted(&mut self, value: ValueId, storage: Storage) {
        self.insert(
            value,
            ReadyValue {
                storage,
                added_bytes: 0,
            },
        );
    }

    fn insert(&mut self, value: ValueId, ready: ReadyValue) {
        self.added_bytes += ready.added_bytes;
        if let Some(old) = self.values.insert(value, ready) {
            self.added_bytes -= old.added_bytes;
        }
    }

    pub(super) fn get(&self, value: ValueId) -> Option<&Storage> {
        self.values.get(&value).map(|ready| &ready.storage)
    }

    pub(super) fn remove(&mut self, value: ValueId) {
        if let Some(ready) = self.values.remove(&value) {
            self.added_bytes -= ready.added_bytes;
        }
    }

    /// What these values add to the memory in use.
    pub(super) fn added_bytes(&self) -> usize {
        self.added_bytes
    }
}
