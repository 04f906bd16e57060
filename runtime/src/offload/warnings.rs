//! What the user hears when offload cannot do as it was asked.
//!
//! The cause is the host's and not a site's, so the terminal hears each kind once in the process.
//! The texts have no figures that change, so each step's report has each of them once.

use std::fmt;
use std::sync::Once;

use super::pin_limit::{VARIABLE, chosen_pin_limit};
use super::pinned::Shortage;
use crate::base::error::{Error, size, warn};
use crate::storage::account::Ledger;

pub(crate) fn warn_of_pageable_memory(ledger: &Ledger, shortage: Shortage) {
    static PRINTED: Once = Once::new();
    let remedy = match shortage {
        Shortage::LimitReached => format!("raise {VARIABLE} if the host can spare the memory"),
        Shortage::SystemRefused => format!("set {VARIABLE} to leave more for other uses"),
    };
    let warning = format!(
        "{shortage}, so some activations are offloaded through pageable memory, which is slower; \
         {remedy}"
    );
    PRINTED.call_once(|| warn(&warning));
    ledger.note(warning);
}

pub(crate) fn warn_of_staying(ledger: &Ledger, cause: &Error) {
    static PRINTED: Once = Once::new();
    let warning = format!("some activations stay on their device and are not offloaded: {cause}");
    PRINTED.call_once(|| warn(&warning));
    ledger.note(warning);
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, chosen_pin_limit()) {
            (Self::SystemRefused, _) => f.write_str("the system refuses to pin more memory"),
            (Self::LimitReached, Ok(Some(limit))) => {
                write!(f, "offload needs more than {VARIABLE}, {}", size(limit))
            }
            (Self::LimitReached, _) => write!(
                f,
                "offload needs more than {VARIABLE}, by default half of the host's free memory"
            ),
        }
    }
}
