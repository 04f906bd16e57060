//! A report as text.

use std::fmt;

use super::summary::{Report, SiteReport};
use crate::base::size::size;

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
/// The first columns are text and stand on the left. The others are numbers and stand on the right.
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
        write_table(f, &self.sites)?;
        for site in &self.sites {
            write_replayed(f, site)?;
        }
        if let Some(peak) = &self.peak {
            writeln!(f, "peak: {peak}")?;
            writeln!(
                f,
                "the plain run's tensors would peak at about {}",
                size(peak.plain_bytes)
            )?;
        }
        if let Some(lasting) = &self.lasting {
            writeln!(f, "lasting: {lasting}")?;
            if lasting.unused_bytes > 0 {
                let unused = size(lasting.unused_bytes);
                writeln!(
                    f,
                    "the allocator has {unused} more than its peak, in free pieces"
                )?;
            }
        }
        for warning in &self.warnings {
            writeln!(f, "warning: {warning}")?;
        }
        Ok(())
    }
}

fn write_table(f: &mut fmt::Formatter<'_>, sites: &[SiteReport]) -> fmt::Result {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(sites.iter().map(row));
    let mut widths = [0; HEADINGS.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    for row in &rows {
        let mut cells = Vec::new();
        for (column, (cell, width)) in row.iter().zip(widths).enumerate() {
            if column < TEXT_COLUMNS {
                cells.push(format!("{cell:<width$}"));
            } else {
                cells.push(format!("{cell:>width$}"));
            }
        }
        writeln!(f, "{}", cells.join("  "))?;
    }
    Ok(())
}

/// Lists the operators that a site replayed, the most frequent first.
fn write_replayed(f: &mut fmt::Formatter<'_>, site: &SiteReport) -> fmt::Result {
    if site.replayed_operators == 0 {
        return Ok(());
    }
    let mut counts = Vec::from_iter(&site.replayed_by_name);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let counts = Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} {name}")));
    writeln!(f, "{} replayed: {}", site.name, counts.join(", "))
}
