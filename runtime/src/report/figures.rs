//! The raw figures of one step, from which its report and its advice are made.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tch_checkpoint_policy::{Peak, Policy};

use crate::base::site::SiteInfo;

/// How often forward came to a site in one step.
#[derive(Clone, Copy, Default)]
pub(crate) struct Turns {
    pub(crate) calls: usize,
    pub(crate) regions: usize,
    /// Autograd saved a tensor in one of the regions.
    pub(crate) has_saved: bool,
}

/// A site's bytes at the moment when backward began.
#[derive(Clone, Copy, Default)]
pub(crate) struct SiteBytes {
    /// What autograd saved, which the plain run would hold.
    pub(crate) saved: usize,
    pub(crate) on_device: usize,
    pub(crate) offloaded: usize,
}

/// How a step fared under one `peak`.
#[derive(Clone, Copy)]
pub(crate) struct PeakOutcome {
    pub(crate) option: Peak,
    /// The first site that had the option.
    pub(crate) site: &'static SiteInfo,
    pub(crate) used: PeakUse,
    /// At some time the step was short of room, and had nothing left to evict.
    pub(crate) was_exhausted: bool,
}

/// What one `peak` allowed a step, and what the step used. Under a size such as `"6GiB"`, the figures
/// leave out what was in use before the step.
#[derive(Clone, Copy)]
pub(crate) struct PeakUse {
    /// What counted against the limit when the step began. The other two figures include it.
    pub(crate) taken_bytes: usize,
    pub(crate) allowed_bytes: usize,
    pub(crate) highest_bytes: usize,
}

/// One site's part in a step.
#[derive(Clone)]
pub(super) struct Figures {
    pub(super) site: &'static SiteInfo,
    pub(super) turns: Turns,
    pub(super) bytes: SiteBytes,
    /// The saved bytes that the model's own outputs kept alive.
    pub(super) retained_bytes: usize,
    /// How often each operator was replayed.
    pub(super) replayed: BTreeMap<&'static str, usize>,
    pub(super) replay_time: Duration,
    /// The policy that the user gave the site, if the site follows one.
    pub(super) policy: Option<Arc<Policy>>,
    /// The operators that `keep` matched.
    pub(super) kept_operators: BTreeSet<&'static str>,
    /// The site holds much on purpose, as under `peak`, so it gets no warning for that.
    pub(super) holds_by_choice: bool,
    /// A warning has said why the site's activations were not offloaded.
    pub(super) cannot_offload: bool,
    pub(super) is_tiled: bool,
    /// The site is inside another or has one inside, so it holds values for what the other saves.
    pub(super) is_nested: bool,
}

impl Figures {
    pub(super) fn new(site: &'static SiteInfo) -> Self {
        Self {
            site,
            turns: Turns::default(),
            bytes: SiteBytes::default(),
            retained_bytes: 0,
            replayed: BTreeMap::new(),
            replay_time: Duration::ZERO,
            policy: None,
            kept_operators: BTreeSet::new(),
            holds_by_choice: false,
            cannot_offload: false,
            is_tiled: false,
            is_nested: false,
        }
    }
}
