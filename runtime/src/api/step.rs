//! The end of a training step: what its sites have shown, and its report.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tch_checkpoint_bridge as bridge;

use super::config;
use super::report::Report;
use crate::base::fault::warn;
use crate::base::mode::switches;
use crate::engine::hooks::Hooks;
use crate::store::ledger::Ledger;

thread_local!(static LAST: RefCell<Report> = RefCell::default());

/// The figures of the step that this thread's last backward ended.
///
/// The report is empty before the first backward, and if that step checkpointed nothing.
pub fn last_step() -> Report {
    LAST.with_borrow(Clone::clone)
}

/// Hooks into libtorch, the first time, and into any operator that is new since the last.
pub(super) fn install() -> bridge::Result<()> {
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
        let (rows, notes) = ledger.end_backward();
        for (site, figures) in &rows {
            sites.push(*site);
            if figures.is_compared && succeeded {
                site.note_passed();
            } else if figures.regions > 0 {
                site.note_step(figures.has_saved);
            }
        }
        // In a pipeline, the thread's newest forward is not the one that this backward is for.
        if reached.is_empty() || is_reached(&ledger) {
            report.add(rows, notes);
        }
    }
    for warning in config::unmatched_rules(own, reached, &sites) {
        warn(&warning);
        report.warnings.push(warning);
    }
    report.warn_of_retained_bytes();
    if succeeded && switches().is_ok_and(|switches| switches.report) {
        print_now_and_then(&report);
    }
    LAST.try_with(|last| last.replace(report)).ok();
}

/// After steps 1, 2, 4, 8 and so on, so that a long run's log stays short.
fn print_now_and_then(report: &Report) {
    static STEPS: AtomicU64 = AtomicU64::new(1);
    let number = STEPS.fetch_add(1, Ordering::Relaxed);
    if number.is_power_of_two() {
        warn(&format!("step {number}\n{report}"));
    }
}
