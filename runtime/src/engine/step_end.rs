//! The end of a training step, and its report.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::setup;
use crate::base::mode::switches;
use crate::base::trace::print;
use crate::report::Report;
use crate::step::Step;

thread_local!(static LAST_REPORT: RefCell<Report> = RefCell::default());

/// The figures of the step that this thread's last backward ended.
///
/// The report is empty before the first backward, and if that step checkpointed nothing.
pub fn last_step() -> Report {
    LAST_REPORT.with_borrow(Clone::clone)
}

/// A backward pass has ended the calling thread's `own` step, and those that it has `reached`.
pub(super) fn end_step(own: &Arc<Step>, reached: &[Arc<Step>], succeeded: bool) {
    let mut ended = reached.to_vec();
    if !ended.iter().any(|step| Arc::ptr_eq(step, own)) {
        ended.push(own.clone());
    }
    for step in &ended {
        step.end_backward(succeeded);
    }

    // In a pipeline, the thread's newest forward is not the one that this backward is for.
    let reported = if reached.is_empty() { &ended } else { reached };
    let mut report = Report::default();
    for step in reported {
        step.ledger.add_to(&mut report, succeeded);
    }
    let setup = setup::get();
    for warning in (setup.configuration_warnings)(&ended) {
        report.warn(&warning);
    }
    for add_on in setup.add_ons {
        add_on.end_step(own);
    }
    if succeeded && switches().report {
        print_now_and_then(&report);
    }
    LAST_REPORT.try_with(|last| last.replace(report)).ok();
}

/// Prints the report after steps 1, 2, 4, 8 and so on, so that a long run's log stays short.
fn print_now_and_then(report: &Report) {
    static STEPS: AtomicU64 = AtomicU64::new(1);
    let number = STEPS.fetch_add(1, Ordering::Relaxed);
    if number.is_power_of_two() {
        print(format_args!("step {number}\n{report}"));
    }
}
