//! What is known of a region in forward and in backward alike.

use std::sync::Arc;

use tch_checkpoint_policy::Policy;

use crate::base::site::SiteInfo;
use crate::base::site::check::Check;
use crate::graph::SpanId;
use crate::step::{SiteInStep, Step};
use crate::storage::account::Account;

#[derive(Clone)]
pub(crate) struct Region {
    pub(crate) span: SpanId,
    /// How many regions its site had before it in this step.
    pub(crate) turn: usize,
    /// The site's policy, with what the region inherits from those around it.
    pub(crate) policy: Arc<Policy>,
    pub(crate) check: Check,
    pub(crate) step: Arc<Step>,
    pub(crate) site_in_step: Arc<SiteInStep>,
    pub(crate) account: Arc<Account>,
}

impl Region {
    pub(crate) fn site(&self) -> &'static SiteInfo {
        self.site_in_step.info()
    }
}
