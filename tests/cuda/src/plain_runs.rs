//! Judges a step against plain ones, on a device whose kernels may not repeat themselves.
//!
//! The plain runs use deterministic kernels if libtorch has them for the whole step. If those runs then
//! agree in every bit, so must the step. Otherwise it may be only a little further from them than they
//! are from each other.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tch::{Kind, Tensor};
use tch_checkpoint_examples::step::Outcome;

use crate::switches::set_deterministic;

/// Four runs have six distances between them, which is enough to see a spread.
const RUNS: usize = 4;
/// One more plain run would seldom be even twice as far off as the widest of six distances, and a
/// wrong dropout mask or a stale copy is off by thousands of times.
const MOST_SPREADS: f64 = 4.0;
/// A value that a race has not touched in any plain run may still differ by a rounding or two.
const ROUNDING: f64 = 2.0 * f32::EPSILON as f64;

/// How a step compares with the plain runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// It is the first of them in every bit.
    Identical,
    /// They differ among themselves, and it is within their spread.
    WithinSpread,
    /// The value with this name is wrong.
    Different(String),
}

/// Several plain runs of one step.
pub struct PlainRuns {
    outcomes: Vec<Outcome>,
    is_deterministic: bool,
}

impl PlainRuns {
    /// Runs a plain step several times, with deterministic kernels if there are some and it `prefers` them.
    pub fn of(prefers_deterministic: bool, step: impl Fn() -> Outcome) -> Self {
        let with = |is_deterministic| {
            let outcomes = in_mode(is_deterministic, || {
                Vec::from_iter((0..RUNS).map(|_| step()))
            });
            Self {
                outcomes,
                is_deterministic,
            }
        };
        if prefers_deterministic && let Ok(runs) = catch_unwind(AssertUnwindSafe(|| with(true))) {
            return runs;
        }
        with(false)
    }

    /// Runs `body` with the same kind of kernels as the plain runs had.
    pub fn alike<T>(&self, body: impl FnOnce() -> T) -> T {
        in_mode(self.is_deterministic, body)
    }

    /// Compares a step with them.
    pub fn judge(&self, outcome: &Outcome) -> Likeness {
        let first = &self.outcomes[0];
        let Some(differing) = first.difference(outcome) else {
            return Likeness::Identical;
        };
        if self
            .outcomes
            .iter()
            .all(|plain| plain.difference(first).is_none())
        {
            return Likeness::Different(differing.to_owned());
        }
        for (name, value) in first.values() {
            let Some(ours) = outcome.values().get(name) else {
                return Likeness::Different(name.clone());
            };
            let norm = value.to_kind(Kind::Double).norm().double_value(&[]);
            let is_close =
                distance(ours, value) <= MOST_SPREADS * self.spread(name) + ROUNDING * norm;
            if !is_close {
                return Likeness::Different(name.clone());
            }
        }
        Likeness::WithinSpread
    }

    /// The greatest distance between two plain runs in this value.
    fn spread(&self, name: &str) -> f64 {
        let mut widest = 0.0_f64;
        for (index, one) in self.outcomes.iter().enumerate() {
            for other in &self.outcomes[..index] {
                widest = widest.max(distance(&one.values()[name], &other.values()[name]));
            }
        }
        widest
    }
}

fn distance(one: &Tensor, other: &Tensor) -> f64 {
    let difference = one.to_kind(Kind::Double) - other.to_kind(Kind::Double);
    difference.norm().double_value(&[])
}

fn in_mode<T>(is_deterministic: bool, body: impl FnOnce() -> T) -> T {
    set_deterministic(is_deterministic);
    let outcome = catch_unwind(AssertUnwindSafe(body));
    set_deterministic(false);
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
