//! The values that are made or fetched, and still have a use.

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::Storage;

use crate::graph::ValueId;

#[derive(Default)]
pub(super) struct Ready {
    values: FxHashMap<ValueId, (Storage, usize)>,
    bytes: usize,
}

impl Ready {
    /// `bytes` is what it adds to the memory in use.
    pub(super) fn insert(&mut self, value: ValueId, storage: Storage, bytes: usize) {
        self.remove(value);
        self.bytes += bytes;
        self.values.insert(value, (storage, bytes));
    }

    pub(super) fn get(&self, value: ValueId) -> Option<&Storage> {
        self.values.get(&value).map(|(storage, _)| storage)
    }

    pub(super) fn remove(&mut self, value: ValueId) {
        self.bytes -= self.values.remove(&value).map_or(0, |(_, bytes)| bytes);
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
