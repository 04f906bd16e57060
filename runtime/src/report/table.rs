//! A report as text.

use std::fmt;

use super::{Report, SiteReport};
use crate::base::error::size;

const HEADINGS: [&str; 8] = [
    "site",
    "type",
    "regions",
    "plain holds",
    "held",
    "offloaded",
    "replayed",
    "replay time",
];
const TEXT_COLUMNS: usize = 2;

fn row(site: &SiteReport) -> [String; 8] {
    [
        site.name.to_owned(),
        site.layer_type.unwrap_or("-").to_owned(),
        format!("{} of {}", site.regions, site.calls),
        size(site.saved_bytes),
        size(site.held_bytes),
        size(site.offloaded_bytes),
        site.replayed_operators.to_string(),
        format!("{:.1} ms", site.replay_time.as_secs_f64() * 1e3),
    ]
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![HEADINGS.map(String::from)];
        rows.extend(self.sites.iter().map(row));
        let width = |column: usize| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        for row in &rows {
            let cells = row
                .iter()
                .enumerate()
                .map(|(column, cell)| match column < TEXT_COLUMNS {
                    true => format!("{cell:<0$}", width(column)),
                    false => format!("{cell:>0$}", width(column)),
                });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  "))?;
        }
        for site in self.sites.iter().filter(|site| site.replayed_operators > 0) {
            let mut counts = Vec::from_iter(&site.replayed_by_name);
            counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
            let counts =
                Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} {name}")));
            writeln!(f, "{} replayed: {}", site.name, counts.join(", "))?;
        }
        if let Some(peak) = &self.peak {
            writeln!(f, "peak: {peak}")?;
            writeln!(
                f,
                "the plain run's would be about {}",
                size(peak.plain_bytes)
            )?;
        }
        self.warnings
            .iter()
            .try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}
