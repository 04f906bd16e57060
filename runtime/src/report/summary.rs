//! Where a step's memory went, and what its replay cost.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::figures::Figures;
use super::lasting::LastingReport;
use super::peak::PeakReport;
use super::warning::{Warning, WarningKind};

/// A region's result is often saved and returned, which is a small share and no mistake. Returned
/// attention scores are a third of a layer or more.
const NOTABLE_RETAINED_PERCENT: usize = 20;

/// The figures of one step. It displays as a table.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The sites, in the order that forward first reached them.
    pub sites: Vec<SiteReport>,
    /// The most memory that the step added, unless its device keeps no figures.
    pub peak: Option<PeakReport>,
    /// What the device has besides, from one step to the next.
    pub lasting: Option<LastingReport>,
    /// The time that budgets spent on planning, which most steps do not do.
    #[serde(rename = "planning_seconds", serialize_with = "as_seconds")]
    pub planning_time: Duration,
    /// What deserves the user's attention.
    pub warnings: Vec<String>,
}

/// The figures of one site, with one type of layer. Bytes leave out parameters and buffers.
#[derive(Clone, Debug, Default, Serialize)]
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
    #[serde(rename = "replay_seconds", serialize_with = "as_seconds")]
    pub replay_time: Duration,
}

fn as_seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

impl Report {
    /// Sends a warning to the sink, and lists it here.
    pub(crate) fn warn(&mut self, warning: &Warning) {
        warning.send();
        self.warnings.push(warning.to_string());
    }

    /// Adds one forward's figures. One backward can go through the forwards of several threads.
    pub(super) fn add_step(&mut self, rows: Vec<Figures>, peak: Option<PeakReport>) {
        let peaks = self.peak.take().into_iter().chain(peak);
        self.peak = peaks.max_by_key(|peak| peak.bytes);
        for figures in rows {
            if figures.turns.calls == 0 {
                continue;
            }
            if let Some(warning) = of_retained_bytes(&figures) {
                self.warn(&warning);
            }
            self.site_of(&figures).add(figures);
        }
    }

    fn site_of(&mut self, figures: &Figures) -> &mut SiteReport {
        let site = figures.site;
        // Each site has a string of its own for its place, so the address tells the sites apart.
        let is_same = |known: &SiteReport| std::ptr::eq(known.place, site.place.as_str());
        let index = self.sites.iter().position(is_same).unwrap_or_else(|| {
            self.sites.push(SiteReport {
                name: &site.name,
                layer_type: site.layer_type,
                place: &site.place,
                ..SiteReport::default()
            });
            self.sites.len() - 1
        });
        &mut self.sites[index]
    }
}

impl SiteReport {
    fn add(&mut self, figures: Figures) {
        self.calls += figures.turns.calls;
        self.regions += figures.turns.regions;
        self.saved_bytes += figures.bytes.saved;
        self.held_bytes += figures.bytes.on_device;
        self.offloaded_bytes += figures.bytes.offloaded;
        self.retained_bytes += figures.retained_bytes.min(figures.bytes.saved);
        self.replay_time += figures.replay_time;
        for (name, count) in figures.replayed {
            self.replayed_operators += count;
            *self.replayed_by_name.entry(name).or_default() += count;
        }
    }
}

fn of_retained_bytes(figures: &Figures) -> Option<Warning> {
    let (site, saved) = (figures.site, figures.bytes.saved);
    let percent = (100 * figures.retained_bytes.min(saved)).checked_div(saved)?;
    if percent < NOTABLE_RETAINED_PERCENT {
        return None;
    }
    let message = format!(
        "checkpointing cannot free {percent}% of what `{}` ({}) saves, because the model's outputs \
         hold it; do not return attention scores or fill caches while training",
        site.name, site.place
    );
    Some(Warning::of_site(site, WarningKind::Retained, message))
}
