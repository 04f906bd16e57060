//! How far two runs may differ, and how far they did.

use tch::Kind;

use crate::op::precision::Precision;

/// How far two runs may differ.
#[derive(Clone, Copy)]
pub(crate) enum Tolerance {
    Exact,
    Rounding {
        /// The type of the storage's numbers, from `Layout::float_kind`. Integers have none.
        kind: Option<Kind>,
        /// The coarsest precision in which those numbers were computed.
        precision: Precision,
    },
}

/// What a comparison has found, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Likeness {
    Same,
    /// They differ by no more than the tolerance.
    Rounding,
    Different,
}
