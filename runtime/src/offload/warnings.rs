//! What the user hears when offload cannot do as it was asked.
//!
//! Most causes are the host's and not a site's, so the sink hears those once in the process. The
//! texts have no figures that change, so a step's report has each of them once.

use std::fmt;
use std::path::Path;

use super::pin_limit::{VARIABLE, chosen_pin_limit};
use super::pinned::Shortage;
use crate::base::error::Error;
use crate::base::size::size;
use crate::report::{Warning, WarningKind};
use crate::storage::account::Account;

pub(super) fn of_pageable_memory(account: &Account, shortage: Shortage) {
    let remedy = match shortage {
        Shortage::LimitReached => format!("raise {VARIABLE} if the host can spare the memory"),
        Shortage::SystemRefused => format!("set {VARIABLE} to leave more for other uses"),
    };
    let message = format!(
        "{shortage}, so some activations are offloaded through pageable memory, which is slower; \
         {remedy}"
    );
    let warning = Warning::of_process(WarningKind::PageableOffload, message);
    account.row().ledger().warn(&warning);
}

pub(super) fn of_staying(account: &Account, cause: &Error) {
    let message = format!("some activations stay on their device and are not offloaded: {cause}");
    let warning = Warning::of_process(WarningKind::OffloadFailed, message);
    account.row().ledger().warn(&warning);
    account.row().note_cannot_offload();
}

pub(super) fn of_moving_unasked(account: &Account) {
    let message = "the step does not fit the device with every layer checkpointed, so `peak` moves \
                   activations to the host's pinned memory; set `offload = \"host\"` to move more and \
                   save time, or `offload = \"none\"` to forbid this";
    let warning = Warning::of_process(WarningKind::MovedToHost, message.to_owned());
    account.row().ledger().warn(&warning);
}

pub(super) fn of_staying_state(cause: &Error) {
    let message = format!("some of the optimiser's state stays on its device: {cause}");
    Warning::of_process(WarningKind::OffloadFailed, message).send();
}

pub(super) fn of_being_on_the_host(account: &Account) {
    let message = format!(
        "`offload = \"host\"` moves nothing at {}, because the tensors are on the CPU already; use \
         `offload = \"disk\"`",
        account.site().place
    );
    account.warn(WarningKind::NothingToOffload, message);
    account.row().note_cannot_offload();
}

pub(super) fn of_missing_folder(origin: &str, folder: &Path) {
    let message = format!(
        "{origin}: `offload = \"disk\"` will fail, as there is no folder {}; make it, or set \
         TCH_CHECKPOINT_SPILL_DIR to another",
        folder.display()
    );
    Warning::of_process(WarningKind::NoSpillFolder, message).send();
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
