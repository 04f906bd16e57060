//! Fills a tape during forward.
//!
//! [`Recorder`] is the state, and each file is one kind of event that changes it:
//!
//! | File | Event |
//! | --- | --- |
//! | [`regions`] | A region begins or ends, or forward ends |
//! | [`call`] | An operator runs. It uses [`writes`], [`outputs`] and [`dropout`] |
//! | [`save`] | Autograd saves a tensor |
//! | [`operands`] | Either of those two reads a tensor. It uses [`factory`] and [`deposit`] |

mod call;
mod deposit;
mod dropout;
mod factory;
mod operands;
mod outputs;
mod recorder;
mod regions;
mod save;
mod slots;
mod writes;

pub(crate) use self::call::{Outcome, record_call};
pub(crate) use self::deposit::offer_to_add_ons;
pub(crate) use self::recorder::Recorder;
pub(crate) use self::regions::{begin_region, end_forward, end_region, pause_region};
pub(crate) use self::save::{Save, adopt, save};
pub(crate) use self::writes::note_skipped;
