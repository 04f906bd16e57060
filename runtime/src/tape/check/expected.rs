//! What a value's replay is compared with.

use std::cell::Cell;

use crate::storage::fingerprint::{Fingerprint, Likeness};

pub(crate) enum Expected {
    /// A saved value, as forward left it.
    Routine(Fingerprint),
    /// Any value of a region that is checked in full, as its operator made it.
    Full(Box<FullCheck>),
}

pub(crate) struct FullCheck {
    pub(super) exact: Fingerprint,
    /// On an accelerator, this tells whether a difference is one of rounding.
    pub(super) tolerant: Option<Fingerprint>,
    /// How the value's last replay compared.
    pub(super) found: Cell<Likeness>,
}
