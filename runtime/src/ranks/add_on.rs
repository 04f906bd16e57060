//! How the engine sees the ranks.

use tch_checkpoint_policy::Policy;

use super::split::Splitter;
use super::thread;
use crate::base::error::Result;
use crate::engine::setup::AddOn;
use crate::tape::add_on::TapeAddOn;

pub(crate) struct RanksAddOn;

impl AddOn for RanksAddOn {
    fn is_wanted_by(&self, policy: &Policy) -> bool {
        policy.distributes()
    }

    fn join_tape(&self) -> Box<dyn TapeAddOn> {
        Box::<Splitter>::default()
    }

    fn check_thread(&self) -> Result<()> {
        thread::ranks()?;
        Ok(())
    }

    /// Ranks must make their collective calls in one order, each on its own thread.
    fn keeps_backward_on_thread(&self) -> bool {
        thread::has_group()
    }
}
