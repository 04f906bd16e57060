//! Errors, each tied to bytes of a file.

use std::ops::Range;

use super::lines::Lines;

/// Something wrong with a file.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// The bytes at fault.
    pub range: Range<usize>,
}

impl Diagnostic {
    /// The whole result of a file that has this one error.
    pub(super) fn only(range: Range<usize>, message: impl Into<String>) -> Vec<Self> {
        let message = message.into();
        vec![Self { message, range }]
    }

    /// Its line and column in `text`, counted from 1.
    pub fn position(&self, text: &str) -> (usize, usize) {
        let (lines, start) = (Lines::new(text), self.range.start);
        (lines.line(start), lines.column(start))
    }
}
