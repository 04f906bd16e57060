//! What the driver measured.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::estimate::Estimate;

#[derive(Deserialize)]
pub(super) struct Results {
    /// The hardware, versions and rounds, in words.
    pub(super) setting: String,
    /// Whether it ran on dry CUDA, where the times are only the host's.
    #[serde(default)]
    pub(super) dry: bool,
    pub(super) cases: Vec<Case>,
}

/// One model with all its variants.
#[derive(Deserialize, Serialize)]
pub(super) struct Case {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) dropout: bool,
    /// Whether the host's overhead rules its time.
    pub(super) host_bound: bool,
    pub(super) rows: Vec<Row>,
    /// What could not run, and why.
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub(super) enum Side {
    #[serde(rename = "tch-checkpoint")]
    Ours,
    PyTorch,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Row {
    pub(super) side: Side,
    pub(super) variant: String,
    /// The variant on the same side that `relative_time` refers to.
    pub(super) baseline: String,
    /// Each timed step's time.
    pub(super) seconds: Vec<f64>,
    /// The time of the baseline's step that ran beside each of them.
    pub(super) baseline_seconds: Vec<f64>,
    pub(super) activation_peak: usize,
    pub(super) total_peak: usize,
    pub(super) held: Option<usize>,
    pub(super) budget: Option<usize>,
    /// The part of its steps' time that the budget spent on planning.
    pub(super) planning_share: Option<f64>,
    /// Whether it gave its own side's plain step, bit for bit.
    pub(super) identical: Option<bool>,
    #[serde(skip_deserializing)]
    pub(super) time: Estimate,
    #[serde(skip_deserializing)]
    pub(super) relative_time: Estimate,
}

impl Results {
    /// Fills in each row's estimates.
    pub(super) fn summarize(&mut self) {
        for row in self.cases.iter_mut().flat_map(|case| &mut case.rows) {
            row.time = Estimate::of(&row.seconds);
            row.relative_time = Estimate::of_ratio(&row.seconds, &row.baseline_seconds);
        }
    }
}

impl Case {
    pub(super) fn row(&self, side: Side, variant: &str) -> Option<&Row> {
        let mut rows = self.rows.iter();
        rows.find(|row| row.side == side && row.variant == variant)
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ours => "tch-checkpoint",
            Self::PyTorch => "PyTorch",
        })
    }
}
