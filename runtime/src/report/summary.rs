//! Where a step's memory went, and what its replay cost.

mod json;
mod peak;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::peak::PeakReport;
use crate::base::site::SiteInfo;
use crate::storage::account::{Figures, Notes};

/// The figures of one step. It displays as a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The sites, in the order that forward first reached them.
    pub sites: Vec<SiteReport>,
    /// The most memory that the step added, unless its device keeps no figures.
    pub peak: Option<PeakReport>,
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
    /// Adds one thread's step.
    pub(super) fn add(
        &mut self,
        rows: Vec<(&'static SiteInfo, Figures)>,
        notes: Notes,
        peak: Option<PeakReport>,
    ) {
        self.peak = self
            .peak
            .take()
            .into_iter()
            .chain(peak)
            .max_by_key(|peak| peak.bytes);
        self.planning_time += notes.planning_time;
        self.warnings.extend(notes.warnings);
        for (site, figures) in rows.into_iter().filter(|(_, figures)| figures.calls > 0) {
            let is_same = |known: &SiteReport| std::ptr::eq(known.place, &*site.place);
            let known = self.sites.iter().position(is_same);
            let index = known.unwrap_or_else(|| {
                self.sites.push(SiteReport {
                    name: &site.name,
                    layer_type: site.layer_type,
                    place: &site.place,
                    ..SiteReport::default()
                });
                self.sites.len() - 1
            });
            self.sites[index].add(figures);
        }
    }

    pub(super) fn warn_of_retained_bytes(&mut self) {
        (self.warnings).extend(self.sites.iter().filter_map(SiteReport::warning));
    }
}

impl SiteReport {
    fn add(&mut self, figures: Figures) {
        self.calls += figures.calls;
        self.regions += figures.regions;
        self.saved_bytes += figures.saved_bytes;
        self.held_bytes += figures.held_bytes;
        self.offloaded_bytes += figures.offloaded_bytes;
        self.retained_bytes += figures.retained_bytes.min(figures.saved_bytes);
        self.replay_time += figures.replay_time;
        for (name, count) in figures.replayed {
            self.replayed_operators += count;
            *self.replayed_by_name.entry(name).or_default() += count;
        }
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
