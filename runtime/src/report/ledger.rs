//! Where the runtime writes down what happens in one step. It can only be read as a [`Report`].

use std::sync::Arc;
use std::time::Duration;

use tch_checkpoint_policy::Policy;

use super::advice;
use super::figures::{Figures, PeakOutcome, SiteBytes, Turns};
use super::lasting::LastingReport;
use super::peak::{PeakTracker, Reading};
use super::summary::Report;
use super::warning::Warning;
use crate::base::lock::LeafLock;
use crate::base::site::SiteInfo;

#[derive(Default)]
pub(crate) struct Ledger(LeafLock<Entries>);

#[derive(Default)]
struct Entries {
    /// One for each site, in the order in which forward first reached them.
    rows: Vec<Figures>,
    warnings: Vec<String>,
    planning_time: Duration,
    peak: PeakTracker,
    peak_outcomes: Vec<PeakOutcome>,
    lasting: Option<LastingReport>,
}

impl Ledger {
    pub(crate) fn add_row(self: &Arc<Self>, site: &'static SiteInfo) -> Row {
        let rows = &mut self.0.lock().rows;
        rows.push(Figures::new(site));
        Row {
            ledger: self.clone(),
            index: rows.len() - 1,
        }
    }

    /// Sends a warning to the sink, and puts it into this step's report.
    pub(crate) fn warn(&self, warning: &Warning) {
        let is_new = warning.send();
        if is_new || warning.recurs_in_reports() {
            let (message, warnings) = (warning.to_string(), &mut self.0.lock().warnings);
            if !warnings.contains(&message) {
                warnings.push(message);
            }
        }
    }

    pub(crate) fn note_planning(&self, time: Duration) {
        self.0.lock().planning_time += time;
    }

    pub(crate) fn note_reading(&self, reading: &Reading) {
        self.0.lock().peak.add(reading);
    }

    /// Forgets the readings so far, which belong to a forward that was dropped.
    pub(crate) fn forget_readings(&self) {
        self.0.lock().peak = PeakTracker::default();
    }

    pub(crate) fn note_peak_outcomes(&self, outcomes: Vec<PeakOutcome>) {
        self.0.lock().peak_outcomes = outcomes;
    }

    pub(crate) fn note_lasting(&self, lasting: Option<LastingReport>) {
        self.0.lock().lasting = lasting;
    }

    /// Adds the step to `report`. Only a step whose backward has `succeeded` gets advice.
    ///
    /// The figures of replay then start again, in case another backward goes through the same graph.
    pub(crate) fn add_to(&self, report: &mut Report, succeeded: bool) {
        let mut entries = self.0.lock();
        let rows = entries.rows.clone();
        for figures in &mut entries.rows {
            figures.replayed.clear();
            figures.replay_time = Duration::ZERO;
        }
        let (peak, peak_outcomes) = (entries.peak.report(), entries.peak_outcomes.clone());
        let lasting = entries.lasting;
        report.lasting = lasting.or(report.lasting);
        report.planning_time += entries.planning_time;
        report.warnings.extend_from_slice(&entries.warnings);
        drop(entries);

        if succeeded {
            for warning in advice::of_step(&rows, peak.as_ref(), lasting, &peak_outcomes) {
                report.warn(&warning);
            }
        }
        report.add_step(rows, peak);
    }
}

/// One site's line in a ledger.
pub(crate) struct Row {
    ledger: Arc<Ledger>,
    index: usize,
}

impl Row {
    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn note_policy(&self, policy: &Arc<Policy>) {
        self.edit(|figures| figures.policy = Some(policy.clone()));
    }

    pub(crate) fn note_turns(&self, turns: Turns) {
        self.edit(|figures| figures.turns = turns);
    }

    pub(crate) fn note_bytes(&self, bytes: SiteBytes) {
        self.edit(|figures| figures.bytes = bytes);
    }

    pub(crate) fn note_retained(&self, bytes: usize) {
        self.edit(|figures| figures.retained_bytes += bytes);
    }

    pub(crate) fn note_replayed(&self, operators: impl Iterator<Item = &'static str>) {
        self.edit(|figures| {
            for name in operators {
                *figures.replayed.entry(name).or_default() += 1;
            }
        });
    }

    pub(crate) fn note_replay_time(&self, time: Duration) {
        self.edit(|figures| figures.replay_time += time);
    }

    pub(crate) fn note_kept_operators(&self, operators: impl Iterator<Item = &'static str>) {
        self.edit(|figures| figures.kept_operators.extend(operators));
    }

    pub(crate) fn note_holding_by_choice(&self) {
        self.edit(|figures| figures.holds_by_choice = true);
    }

    pub(crate) fn note_cannot_offload(&self) {
        self.edit(|figures| figures.cannot_offload = true);
    }

    pub(crate) fn note_nested(&self) {
        self.edit(|figures| figures.is_nested = true);
    }

    pub(crate) fn note_tiled(&self) {
        self.edit(|figures| figures.is_tiled = true);
    }

    fn edit(&self, change: impl FnOnce(&mut Figures)) {
        change(&mut self.ledger.0.lock().rows[self.index]);
    }
}
