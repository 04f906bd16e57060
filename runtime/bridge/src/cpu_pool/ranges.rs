//! A set of free addresses, in which neighbours merge.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Ranges that neither overlap nor touch.
pub(super) struct FreeRanges {
    /// Each range's end, by its start.
    ends: BTreeMap<usize, usize>,
    /// Each range's length and start.
    by_length: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl FreeRanges {
    pub(super) const fn new() -> Self {
        Self {
            ends: BTreeMap::new(),
            by_length: BTreeSet::new(),
            bytes: 0,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.ends.iter().map(|(&start, &end)| start..end)
    }

    /// Adds a range, and returns what it has become together with its neighbours.
    pub(super) fn insert(&mut self, mut range: Range<usize>) -> Range<usize> {
        if let Some((&start, &end)) = self.ends.range(..range.start).next_back()
            && end == range.start
        {
            self.remove(&(start..end));
            range.start = start;
        }
        if let Some(&end) = self.ends.get(&range.end) {
            self.remove(&(range.end..end));
            range.end = end;
        }
        if !range.is_empty() {
            self.ends.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
            self.bytes += range.len();
        }
        range
    }

    /// Removes one whole range of the set.
    pub(super) fn remove(&mut self, range: &Range<usize>) {
        let end = self.ends.remove(&range.start);
        debug_assert_eq!(end, Some(range.end));
        self.by_length.remove(&(range.len(), range.start));
        self.bytes -= range.len();
    }

    /// Takes `bytes` from the start of the smallest range that has as many.
    pub(super) fn take(&mut self, bytes: usize) -> Option<Range<usize>> {
        let &(length, start) = self.by_length.range((bytes, 0)..).next()?;
        self.remove(&(start..start + length));
        self.insert(start + bytes..start + length);
        Some(start..start + bytes)
    }

    /// Takes at most `bytes` from the end of the smallest range.
    pub(super) fn take_end_of_smallest(&mut self, bytes: usize) -> Option<Range<usize>> {
        let &(length, start) = self.by_length.first()?;
        let split = start + length.saturating_sub(bytes);
        self.remove(&(start..start + length));
        self.insert(start..split);
        Some(split..start + length)
    }
}

#[test]
fn neighbours_merge_and_the_smallest_fit_is_split() {
    let mut free = FreeRanges::new();
    for range in [0..10, 20..30, 50..58] {
        free.insert(range);
    }
    assert_eq!(free.take(11), None);
    assert_eq!(free.insert(10..20), 0..30);
    assert_eq!(free.take(5), Some(50..55));
    assert_eq!(free.take(11), Some(0..11));
    assert_eq!(free.take_end_of_smallest(4), Some(55..58));
    assert_eq!(free.take_end_of_smallest(4), Some(26..30));
    assert_eq!(free.bytes(), 15);
    assert_eq!(free.take(15), Some(11..26));
    assert_eq!(free.iter().count(), 0);
}
