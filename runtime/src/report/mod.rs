//! Where a step's memory went, and what its replay cost.

mod json;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use self::table::size;
use crate::site::SiteInfo;

/// The figures of one step. It displays as a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The sites, in the order that forward first reached them.
    pub sites: Vec<SiteReport>,
    /// The time that budgets spent on planning, which most steps do not do.
    pub planning_time: Duration,
    /// What deserves the user's attention.
    pub warnings: Vec<String>,
}

/// The figures of one site, with one type of layer. Bytes leave out parameters and buffers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SiteReport {
    /// The name that rules match, such as `Encoder::forward.layers`.
    pub name: &'static str,
    /// The type that rules match.
    pub layer_type: Option<&'static str>,
    /// Its file and line.
    pub place: &'static str,
    /// How often forward came here.
    pub calls: usize,
    /// How many of those calls were checkpointed.
    pub regions: usize,
    /// What autograd saved in the regions, all of which the plain run holds until backward.
    pub saved_bytes: usize,
    /// What the regions held on their device instead.
    pub held_bytes: usize,
    /// What they moved to the host or to disk.
    pub offloaded_bytes: usize,
    /// Saved bytes that could not be freed, because the model's own outputs held them.
    pub retained_bytes: usize,
    /// How many operators backward replayed.
    pub replayed_operators: usize,
    /// The same, for each operator's name.
    pub replayed_by_name: BTreeMap<&'static str, usize>,
    /// The host's time in replay. On an accelerator, that is the time to queue the work.
    pub replay_time: Duration,
}

impl Report {
    pub(crate) fn new(
        sites: Vec<SiteReport>,
        planning_time: Duration,
        mut warnings: Vec<String>,
    ) -> Self {
        warnings.extend(sites.iter().filter_map(SiteReport::warning));
        Self {
            sites,
            planning_time,
            warnings,
        }
    }
}

impl SiteReport {
    pub(crate) fn new(site: &'static SiteInfo) -> Self {
        Self {
            name: &site.name,
            layer_type: site.layer_type,
            place: &site.place,
            ..Self::default()
        }
    }

    pub(crate) fn note_alive(&mut self, bytes: usize) {
        self.retained_bytes = self.saved_bytes.min(self.retained_bytes + bytes);
    }

    fn warning(&self) -> Option<String> {
        let percent = (100 * self.retained_bytes).checked_div(self.saved_bytes)?;
        (percent >= 20).then(|| {
            format!(
                "checkpointing cannot free {percent}% of what `{}` ({}) saves, because the model's \
                 outputs hold it; do not return attention scores or fill caches while training",
                self.name, self.place
            )
        })
    }
}
