//! The end of a training step: what its sites have shown, and its report.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};

use tch_checkpoint_bridge::{self as bridge, Device};

use super::report::{PeakReport, Report};
use super::{advice, config};
use crate::base::error::warn;
use crate::base::mode::switches;
use crate::base::site::{SiteInfo, Warning};
use crate::engine::hooks::Hooks;
use crate::storage::bound::make_room;
use crate::storage::account::{Figures, Ledger};
use crate::storage::unpin_idle_memory;

thread_local!(static LAST: RefCell<Report> = RefCell::default());

/// The figures of the step that this thread's last backward ended.
///
/// The report is empty before the first backward, and if that step checkpointed nothing.
pub fn last_step() -> Report {
    LAST.with_borrow(Clone::clone)
}

/// Hooks into libtorch, the first time, and into any operator that is new since the last.
pub(super) fn install() -> bridge::Result<()> {
    static ALLOCATOR: Once = Once::new();
    ALLOCATOR.call_once(|| {
        let before = |bytes| make_room(Device::CPU, bytes);
        bridge::manage_cpu_allocations(before, switches().is_ok_and(|switches| switches.pool));
    });
    bridge::install(&Hooks(end))
}

fn end(own: &Arc<Ledger>, reached: &[Arc<Ledger>], succeeded: bool) {
    let is_reached = |ledger: &&Arc<Ledger>| reached.iter().any(|it| Arc::ptr_eq(it, ledger));
    let mut report = Report::default();
    let mut sites = Vec::new();
    for ledger in reached
        .iter()
        .chain(Some(own).filter(|own| !is_reached(own)))
    {
        let (rows, mut notes) = ledger.end_backward();
        let saved: usize = rows.iter().map(|(_, figures)| figures.saved_bytes).sum();
        for (site, figures) in &rows {
            sites.push(*site);
            site.needed_outside
                .store(ledger.usage.lock().needed_outside, Ordering::Relaxed);
            if figures.saved_bytes > 0 {
                let is_small = 2 * figures.saved_bytes <= saved * figures.regions;
                site.is_a_small_part.store(is_small, Ordering::Relaxed);
            }
            if figures.is_compared && succeeded {
                site.note_passed();
            } else if figures.regions > 0 {
                site.note_step(figures.has_saved);
            }
        }
        // In a pipeline, the thread's newest forward is not the one that this backward is for.
        if reached.is_empty() || is_reached(&ledger) {
            let peak = ledger.usage.lock().highest.map(PeakReport::from);
            if succeeded {
                notes.warnings.extend(advise(ledger, &rows, peak.as_ref()));
            }
            report.add(rows, notes, peak);
        }
    }
    for warning in config::unmatched_rules(own, reached, &sites) {
        warn(&warning);
        report.warnings.push(warning);
    }
    report.warn_of_retained_bytes();
    unpin_idle_memory();
    if succeeded && switches().is_ok_and(|switches| switches.report) {
        print_now_and_then(&report);
    }
    LAST.try_with(|last| last.replace(report)).ok();
}

/// Each step's report has these, and the terminal hears each once.
fn advise(
    ledger: &Ledger,
    rows: &[(&'static SiteInfo, Figures)],
    peak: Option<&PeakReport>,
) -> Vec<String> {
    let total = |figure: fn(&Figures) -> usize| rows.iter().map(|(_, row)| figure(row)).sum();
    let totals = (
        total(|row| row.saved_bytes),
        total(|row| row.offloaded_bytes),
    );
    let of_sites = rows
        .iter()
        .filter_map(|(site, figures)| Some((*site, advice::of_site(site, figures, peak, totals)?)));
    let of_sites = of_sites.chain(advice::of_unused_tile(rows));
    let bounds = ledger.usage.lock().bounds.clone();
    let of_bounds = bounds.iter().filter_map(|(option, site, bound)| {
        Some((
            *site,
            (
                Warning::PeakUnmet,
                advice::of_bound((*option, site, bound), peak)?,
            ),
        ))
    });
    let warnings = of_sites.chain(of_bounds).map(|(site, (kind, warning))| {
        site.warn_once(kind, &warning);
        warning
    });
    warnings.collect()
}

/// After steps 1, 2, 4, 8 and so on, so that a long run's log stays short.
fn print_now_and_then(report: &Report) {
    static STEPS: AtomicU64 = AtomicU64::new(1);
    let number = STEPS.fetch_add(1, Ordering::Relaxed);
    if number.is_power_of_two() {
        warn(&format!("step {number}\n{report}"));
    }
}
