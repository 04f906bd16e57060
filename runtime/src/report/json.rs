//! A report as JSON.

use serde_json::{Value, json};

use super::{PeakReport, Report, SiteReport};

impl Report {
    /// One line of JSON with the same field names, but `_seconds` for `_time`.
    pub fn to_json(&self) -> String {
        let sites: Vec<_> = self.sites.iter().map(site).collect();
        let report = json!({
            "sites": sites,
            "peak": self.peak.as_ref().map(peak),
            "planning_seconds": self.planning_time.as_secs_f64(),
            "warnings": self.warnings,
        });
        report.to_string()
    }
}

fn peak(peak: &PeakReport) -> Value {
    json!({
        "bytes": peak.bytes,
        "when": peak.when,
        "held_bytes": peak.held_bytes,
        "replay_bytes": peak.replay_bytes,
        "gradient_bytes": peak.gradient_bytes,
        "outside_bytes": peak.outside_bytes,
        "plain_bytes": peak.plain_bytes,
    })
}

fn site(site: &SiteReport) -> Value {
    json!({
        "name": site.name,
        "layer_type": site.layer_type,
        "place": site.place,
        "calls": site.calls,
        "regions": site.regions,
        "saved_bytes": site.saved_bytes,
        "held_bytes": site.held_bytes,
        "offloaded_bytes": site.offloaded_bytes,
        "retained_bytes": site.retained_bytes,
        "replayed_operators": site.replayed_operators,
        "replayed_by_name": site.replayed_by_name,
        "replay_seconds": site.replay_time.as_secs_f64(),
    })
}
