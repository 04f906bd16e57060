//! How the engine sees offload.

use tch_checkpoint_policy::{Offload, Policy};

use super::pin_limit::chosen_pin_limit;
use super::pinned::unpin_idle_memory;
use super::queue::OffloadQueue;
use super::spill::spill_folder;
use super::warnings;
use crate::base::error::ConfigError;
use crate::engine::setup::AddOn;
use crate::tape::add_on::TapeAddOn;

pub(crate) struct OffloadAddOn;

impl AddOn for OffloadAddOn {
    fn is_wanted_by(&self, policy: &Policy) -> bool {
        policy.offloads()
    }

    fn join_tape(&self) -> Box<dyn TapeAddOn> {
        Box::<OffloadQueue>::default()
    }

    fn check_environment(&self) -> Result<(), ConfigError> {
        chosen_pin_limit()?;
        Ok(())
    }

    fn check_policy(&self, origin: &str, policy: &Policy) {
        if policy.offload == Some(Offload::Disk) && !spill_folder().is_dir() {
            warnings::of_missing_folder(origin, &spill_folder());
        }
    }

    fn end_step(&self) {
        unpin_idle_memory();
    }
}
