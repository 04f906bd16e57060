//! The one list of the add-ons that an option switches on. The core knows them only through it.

use crate::engine::setup::AddOn;
use crate::{offload, ranks};

pub(crate) static ADD_ONS: [&dyn AddOn; 2] = [&offload::OffloadAddOn, &ranks::RanksAddOn];
