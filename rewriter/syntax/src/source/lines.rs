//! Turns offsets into lines and columns, counted from 1.

use std::ops::{Range, RangeInclusive};

pub(super) struct Lines<'t> {
    text: &'t str,
    starts: Vec<usize>,
}

impl<'t> Lines<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        let breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let starts = std::iter::once(0).chain(breaks).collect();
        Self { text, starts }
    }

    pub(super) fn line(&self, offset: usize) -> usize {
        self.starts.partition_point(|start| *start <= offset)
    }

    /// The lines that `range` lies on.
    pub(super) fn of(&self, range: &Range<usize>) -> RangeInclusive<usize> {
        self.line(range.start)..=self.line(range.end)
    }

    pub(super) fn column(&self, offset: usize) -> usize {
        let before = &self.text[self.starts[self.line(offset) - 1]..offset];
        before.trim_start_matches('\u{feff}').chars().count() + 1
    }
}
