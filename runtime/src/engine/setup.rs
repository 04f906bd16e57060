//! What the engine is given from outside, so that it need not name the code that uses it.

use std::sync::{Arc, OnceLock};

use tch_checkpoint_bridge::{self as bridge, Call};
use tch_checkpoint_policy::Policy;

use crate::base::error::{ConfigError, Result};
use crate::op::Operator;
use crate::report::Warning;
use crate::step::Step;
use crate::tape::add_on::TapeAddOn;

/// A feature that an option of the policy switches on, and that takes part in tapes.
///
/// An add-on that the user's code calls, as it does tiles, needs none of this.
pub(crate) trait AddOn: Sync {
    /// Whether a region with this policy needs the add-on.
    fn is_wanted_by(&self, policy: &Policy) -> bool;

    /// The add-on's state for one tape, which it joins with the first region that wants it.
    fn join_tape(&self) -> Box<dyn TapeAddOn>;

    /// Fails if an environment variable of the add-on's has a mistake in it.
    fn check_environment(&self) -> std::result::Result<(), ConfigError> {
        Ok(())
    }

    /// Warns if a policy that wants the add-on will not work as things are. `origin` names its source.
    fn check_policy(&self, _origin: &str, _policy: &Policy) {}

    /// Fails if this thread cannot run a region that wants the add-on.
    fn check_thread(&self) -> Result<()> {
        Ok(())
    }

    /// Whether this thread must run its backward passes itself, and not leave them to autograd's.
    fn keeps_backward_on_thread(&self) -> bool {
        false
    }

    /// Sees any operator that the runtime hears of, before it runs. One that is `outside` is in no region
    /// and in no backward pass. What it returns is told once the operator has run.
    fn before_operator(
        &self,
        _operator: Option<&'static Operator>,
        _call: &Call<'_>,
        _is_outside: bool,
    ) -> bridge::Result<Option<AfterOperator>> {
        Ok(None)
    }

    /// Some thread's step has ended.
    fn end_step(&self, _step: &Step) {}
}

pub(crate) type AfterOperator = Box<dyn FnOnce(&Call<'_>)>;

pub(crate) struct Setup {
    pub(crate) add_ons: &'static [&'static dyn AddOn],
    /// The warnings about the configuration, once these steps have ended.
    pub(crate) configuration_warnings: fn(&[Arc<Step>]) -> Vec<Warning>,
}

static SETUP: OnceLock<&'static Setup> = OnceLock::new();

/// The first setup stays for the life of the process.
pub(super) fn set(setup: &'static Setup) {
    SETUP.get_or_init(|| setup);
}

pub(super) fn get() -> &'static Setup {
    SETUP.get().expect("no hook runs before it is installed")
}
