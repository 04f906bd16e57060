//! Follows storages through their writes, holds their bytes, and counts them.
//!
//! A storage is libtorch's block of bytes, which a tensor and all of its views share. These types
//! stand between it and a tape:
//!
//! | Type | It is | It keeps the bytes alive |
//! | --- | --- | --- |
//! | [`TrackedStorage`](tracked::TrackedStorage) | The process's one record of a storage | No |
//! | [`StorageVersion`](tracked::StorageVersion) | A storage between two of its writes | No |
//! | [`HeldVersion`](tracked::HeldVersion) | A version that stays readable after the next write | Yes |
//! | [`OwnedStorage`](owned::OwnedStorage) | The runtime's one owning handle, with its charge | Yes |

pub(crate) mod account;
pub(crate) mod fingerprint;
pub(crate) mod mask;
pub(crate) mod owned;
mod patch;
pub(crate) mod retry;
mod snapshot;
pub(crate) mod tracked;
pub(crate) mod writes;
