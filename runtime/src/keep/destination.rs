//! A place off the device for a cache's values. An add-on provides it, so that the core need not name one.

use std::sync::Arc;

use super::order::Worth;
use crate::storage::account::Account;
use crate::storage::owned::OwnedStorage;

pub(crate) trait Destination: Send + Sync {
    /// Whether values may go there to save time. Otherwise only those go that the step cannot do without.
    fn takes_optional_values(&self) -> bool;

    /// The size below which a copy is not worth its fixed cost.
    fn smallest_bytes(&self) -> usize;

    /// The time of a copy in one direction. Until a value has been sent, it is a cautious guess.
    fn nanoseconds_per_mebibyte(&self) -> Worth;

    /// Starts copying a storage that has no other owner, unless there is no room. The bytes stay on their
    /// device too, until [`Moved::let_go`]. It is called during an eviction, so it must not allocate.
    fn send(&self, owned: &OwnedStorage, account: &Arc<Account>) -> Option<Arc<dyn Moved>>;
}

/// A storage that has a copy at its destination. Its [`OwnedStorage`] still gives the bytes.
pub(crate) trait Moved: Send + Sync {
    /// Starts bringing the bytes back, unless they are on their device. It allocates.
    fn start_fetch(&self);

    /// Frees the device's bytes, unless they are in use, and says whether it did. The computation waits
    /// for any copy that is still under way.
    fn let_go(&self) -> bool;
}
