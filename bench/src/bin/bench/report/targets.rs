//! The project's targets, each judged wherever its rows were measured.

use serde::Serialize;
use tch_checkpoint_examples::step::mebibytes;

use super::estimate::Estimate;
use super::results::{Case, Row, Side};

const EVERY_LAYER: &str = "every layer";

/// A target in the form "this figure is at most that limit".
#[derive(Serialize)]
pub(super) struct Verdict {
    pub(super) case: String,
    pub(super) variant: String,
    pub(super) target: String,
    pub(super) figure: Estimate,
    pub(super) limit: Estimate,
    pub(super) met: bool,
    /// Whether the figure and the limit are within two standard errors of each other.
    pub(super) within_noise: bool,
}

struct Judge<'a> {
    case: &'a Case,
    verdicts: Vec<Verdict>,
}

pub(super) fn judge(case: &Case) -> Vec<Verdict> {
    let mut judge = Judge {
        case,
        verdicts: Vec::new(),
    };
    judge.every_layer();
    judge.at_peak_of("keep matmul");
    judge.at_peak_of("every second layer");
    judge.idle("switched off");
    judge.idle("no grad, checkpointed");
    judge.budgets();
    judge.offload();
    judge.verdicts
}

impl<'a> Judge<'a> {
    fn every_layer(&mut self) {
        let (Some(ours), Some(theirs)) = (self.ours(EVERY_LAYER), self.theirs(EVERY_LAYER)) else {
            return;
        };
        let time = Estimate::of_ratio(&ours.seconds, &theirs.seconds).times(100.0);
        if self.case.dropout {
            self.extra_time(ours, theirs, 0.85);
            self.peak(ours, theirs, 1.1);
        } else {
            self.add(
                ours,
                "step time, % of PyTorch's",
                time,
                Estimate::exact(102.0),
            );
            self.peak(ours, theirs, 1.02);
        }
        if self.case.host_bound {
            let third = Estimate::exact(100.0 / 3.0);
            self.add(ours, "step time, % of PyTorch's", time, third);
        }
    }

    fn at_peak_of(&mut self, variant: &str) {
        let Some(theirs) = self.theirs(variant) else {
            return;
        };
        let Some(ours) = self.ours(&format!("budget at the peak of {variant}")) else {
            return;
        };
        self.extra_time(ours, theirs, if self.case.dropout { 0.65 } else { 1.0 });
        self.peak(ours, theirs, 1.0);
    }

    fn idle(&mut self, variant: &str) {
        let Some(row) = self.ours(variant) else {
            return;
        };
        self.add(row, "extra time, %", extra(row), Estimate::exact(1.0));
    }

    fn budgets(&mut self) {
        for row in &self.case.rows {
            if let (Some(held), Some(budget)) = (row.held, row.budget) {
                self.add(row, "held, MiB: the budget", size(held), size(budget));
            }
            if let Some(share) = row.planning_share {
                let percent = Estimate::exact(100.0 * share);
                self.add(
                    row,
                    "planning, % of its time",
                    percent,
                    Estimate::exact(1.0),
                );
            }
        }
    }

    fn offload(&mut self) {
        let (Some(row), Some(full)) = (self.ours("offload = disk"), self.ours(EVERY_LAYER)) else {
            return;
        };
        let limit = size(full.activation_peak).times(0.6);
        self.add(
            row,
            "peak, MiB: 0.6 of every layer's",
            size(row.activation_peak),
            limit,
        );
        let time = Estimate::of_ratio(&row.seconds, &full.seconds).extra_percent();
        self.add(
            row,
            "time over every layer's, %",
            time,
            Estimate::exact(5.0),
        );
    }

    fn extra_time(&mut self, ours: &Row, theirs: &Row, share: f64) {
        let target = format!("extra time, %: {share} of PyTorch's");
        self.add(ours, &target, extra(ours), extra(theirs).times(share));
    }

    fn peak(&mut self, ours: &Row, theirs: &Row, share: f64) {
        let target = format!("peak, MiB: {share} of PyTorch's");
        let limit = size(theirs.activation_peak).times(share);
        self.add(ours, &target, size(ours.activation_peak), limit);
    }

    fn add(&mut self, row: &Row, target: &str, figure: Estimate, limit: Estimate) {
        self.verdicts.push(Verdict {
            case: self.case.name.clone(),
            variant: row.variant.clone(),
            target: target.to_owned(),
            figure,
            limit,
            met: figure.median <= limit.median,
            within_noise: (figure.median - limit.median).abs()
                < 2.0 * figure.error.hypot(limit.error),
        });
    }

    fn ours(&self, variant: &str) -> Option<&'a Row> {
        self.case.row(Side::Ours, variant)
    }

    fn theirs(&self, variant: &str) -> Option<&'a Row> {
        self.case.row(Side::PyTorch, variant)
    }
}

fn extra(row: &Row) -> Estimate {
    row.relative_time.extra_percent()
}

fn size(bytes: usize) -> Estimate {
    Estimate::exact(mebibytes(bytes))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::results::Results;

    /// Whether each target is met, where PyTorch's every-layer step takes 40% more than its plain.
    fn met(dropout: bool, our_seconds: f64, our_peak: usize) -> Vec<bool> {
        let row = |side, variant, seconds, peak| {
            let plain = if side == "PyTorch" { 2.0 } else { 1.0 };
            json!({
                "side": side, "variant": variant, "baseline": "plain",
                "seconds": [seconds], "baseline_seconds": [plain],
                "activation_peak": peak, "total_peak": peak,
            })
        };
        let case = json!({
            "name": "", "description": "", "dropout": dropout, "host_bound": false, "notes": [],
            "rows": [
                row("PyTorch", "plain", 2.0, 900),
                row("PyTorch", EVERY_LAYER, 2.8, 100),
                row("tch-checkpoint", "plain", 1.0, 900),
                row("tch-checkpoint", EVERY_LAYER, our_seconds, our_peak),
            ],
        });
        let results = json!({ "setting": "", "cases": [case] });
        let mut results: Results = serde_json::from_value(results).unwrap();
        results.summarize();
        let verdicts = judge(&results.cases[0]);
        verdicts.iter().map(|verdict| verdict.met).collect()
    }

    #[test]
    fn with_dropout_the_extra_time_over_each_sides_own_plain_step_counts() {
        assert_eq!(met(true, 1.33, 111), [true, false]);
        assert_eq!(met(true, 1.35, 109), [false, true]);
    }

    #[test]
    fn without_dropout_the_step_time_itself_counts() {
        assert_eq!(met(false, 2.85, 103), [true, false]);
        assert_eq!(met(false, 2.87, 101), [false, true]);
    }
}
