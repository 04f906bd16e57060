//! Fingerprints of storages, which show the changes that libtorch does not track.
//!
//! Two runs of the same code are compared without keeping the first run's bytes. A fingerprint is
//! taken of those, and is later compared with the second run's. What it can tell depends on its
//! [`Tolerance`]:
//!
//! | Tolerance | It is made of | It tells |
//! | --- | --- | --- |
//! | `Exact` | Sums of 64-bit words | Same or different |
//! | `Rounding` | Sums of the numbers themselves | Same, different by rounding, or different |
//!
//! Either takes one pass over the storage. A fingerprint lives on the host, where it costs a device
//! no memory. [`Verdicts`] compares two of them once a device has sent both.

mod digest;
mod download;
mod hash;
mod sums;
mod tolerance;
mod verdicts;

pub(crate) use self::digest::Fingerprint;
pub(crate) use self::download::note_busy_link;
pub(crate) use self::tolerance::{Likeness, Tolerance};
pub(crate) use self::verdicts::{Blame, Verdicts};
