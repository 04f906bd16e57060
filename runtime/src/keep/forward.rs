//! What this folder may see of a tape.

use std::sync::Arc;

use crate::graph::{Graph, ValueId};
use crate::storage::account::{Account, Column};
use crate::storage::owned::OwnedStorage;
use crate::storage::tracked::StorageVersion;

/// Finds the storages in which forward made its values.
pub(crate) trait LiveValues {
    /// The version that a value was, if the value can be replayed and has not been overwritten.
    fn version(&self, value: ValueId) -> Option<&StorageVersion>;
}

/// A forward as far as it has been recorded.
#[derive(Clone, Copy)]
pub(crate) struct Forward<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) values: &'a dyn LiveValues,
}

impl Forward<'_> {
    /// Owns a value's storage and charges it as kept, unless that storage is gone.
    pub(super) fn own(self, value: ValueId, account: &Arc<Account>) -> Option<Arc<OwnedStorage>> {
        let version = self.values.version(value)?;
        let storage = version.storage()?;
        Some(version.tracked.own(&storage, account, Column::Kept))
    }

    /// Whether the user's code still has the value, and so may yet read it.
    pub(super) fn is_in_use(self, value: ValueId) -> bool {
        match self.values.version(value) {
            Some(version) => version.is_current() && version.tracked.has_other_owners(),
            None => false,
        }
    }

    /// Whether the value's saved tensors get its storage, because a later region holds that anyway.
    pub(super) fn is_held(self, value: ValueId) -> bool {
        match self.values.version(value) {
            Some(version) => version.is_current() && version.tracked.held_for_savers().is_some(),
            None => false,
        }
    }
}
