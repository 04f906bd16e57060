//! How the engine sees offload.

use tch_checkpoint_bridge::{self as bridge, Call};
use tch_checkpoint_policy::{Offload, Policy};

use super::pin_limit::chosen_pin_limit;
use super::pinned::unpin_idle_memory;
use super::place::offloads_if_it_must;
use super::queue::OffloadQueue;
use super::spill::spill_folder;
use super::{state, warnings};
use crate::base::error::ConfigError;
use crate::engine::setup::{AddOn, AfterOperator};
use crate::op::Operator;
use crate::step::Step;
use crate::tape::add_on::TapeAddOn;

pub(crate) struct OffloadAddOn;

impl AddOn for OffloadAddOn {
    fn is_wanted_by(&self, policy: &Policy) -> bool {
        policy.offloads() || offloads_if_it_must(policy)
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

    fn before_operator(
        &self,
        operator: Option<&'static Operator>,
        call: &Call<'_>,
        is_outside: bool,
    ) -> bridge::Result<Option<AfterOperator>> {
        state::before_operator(operator, call, is_outside)
    }

    fn end_step(&self, step: &Step) {
        state::end_step(&step.census);
        unpin_idle_memory();
    }
}
