//! What the user hears: warnings, the report of a step, and the meter.
//!
//! This folder only observes. The rest of the runtime writes into a [`Ledger`] and cannot read from
//! it, so no figure here decides what is checked, kept or replayed.

mod advice;
mod figures;
mod json;
mod lasting;
mod ledger;
#[cfg(feature = "meter")]
pub mod memory;
mod peak;
mod shortage;
mod summary;
mod table;
mod warning;

pub(crate) use self::figures::{PeakOutcome, PeakUse, SiteBytes, Turns};
pub(crate) use self::lasting::ADAM_STATES;
pub use self::lasting::LastingReport;
pub(crate) use self::ledger::{Ledger, Row};
pub use self::peak::PeakReport;
pub(crate) use self::peak::{CountedBytes, Reading, Stage};
pub(crate) use self::shortage::{ADVICE_LEAD, Shortage, Tried};
pub use self::summary::{Report, SiteReport};
pub use self::warning::{Warning, WarningKind, set_warning_sink};
