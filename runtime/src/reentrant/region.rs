//! A reentrant layer's place in its step.

use std::sync::Arc;

use crate::base::site::check::Check;
use crate::step::{RegionRequest, SiteInStep, Step};
use crate::storage::account::Account;

#[derive(Clone)]
pub(super) struct ReentrantRegion {
    pub(super) step: Arc<Step>,
    pub(super) site: Arc<SiteInStep>,
    pub(super) account: Arc<Account>,
    pub(super) check: Check,
}

impl ReentrantRegion {
    pub(super) fn begin(request: RegionRequest) -> Self {
        request.site.count_regions(1);
        Self {
            account: Account::new(request.site.account.clone(), None),
            step: request.step,
            site: request.site,
            check: request.check,
        }
    }

    /// The site's file and line, for an error.
    pub(super) fn place(&self) -> &'static str {
        &self.site.info().place
    }
}
