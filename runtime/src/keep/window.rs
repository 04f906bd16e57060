//! The operators since the last cut. The next is placed afterwards, where the fewest bytes cross.

use super::order::keeping_order;
use crate::graph::{Graph, OpId, ValueId};

/// Fewer give no choice of place, and more would make ordering them slow.
const OPS: std::ops::RangeInclusive<usize> = 8..=160;

#[derive(Default)]
pub(crate) struct Window {
    /// Each with the bytes that were made up to and including it.
    ops: Vec<(OpId, usize)>,
    /// Those made before the first.
    start: usize,
    /// Older values that its operators read, and that no cut has.
    strays: Vec<ValueId>,
}

/// Operators that have left the window, and what becomes of their values.
pub(crate) struct Segment {
    /// The first value after it, and the bytes made before that.
    pub(crate) end: (ValueId, usize),
    /// What later operators read of it, if a cut could be made.
    pub(crate) cut: Option<Vec<ValueId>>,
    /// Those that could save time, each with its worth.
    pub(crate) spare: Vec<(ValueId, u64)>,
    pub(crate) values: Vec<ValueId>,
}

impl Window {
    pub(crate) fn push(&mut self, op: OpId, bytes: usize) {
        self.ops.push((op, self.made() + bytes));
    }

    pub(crate) fn add_stray(&mut self, value: ValueId) {
        self.strays.push(value);
    }

    pub(crate) fn starts_after(&self, graph: &Graph, value: ValueId) -> bool {
        (self.ops.first()).is_none_or(|(op, _)| value < graph.first_output(*op))
    }

    fn made(&self) -> usize {
        self.ops.last().map_or(self.start, |(_, made)| *made)
    }

    /// Whether it is long enough to take a segment of about `bytes` from.
    pub(crate) fn is_full(&self, bytes: usize) -> bool {
        let is_large = self.made() - self.start >= bytes + bytes / 2;
        self.ops.len() >= *OPS.end() || self.ops.len() >= *OPS.start() && is_large
    }

    /// Takes a segment off its front. `is_alive` says whether the user's code still has a value,
    /// and so may yet read it.
    pub(crate) fn cut(
        &mut self,
        graph: &Graph,
        is_kept: impl Fn(ValueId) -> bool,
        is_alive: impl Fn(ValueId) -> bool,
    ) -> Segment {
        let count = self.ops.len();
        let starts = Vec::from_iter(self.ops.iter().map(|(op, _)| graph.first_output(*op)));
        // What begins or ceases to cross before each operator: bytes, and values that are gone.
        let mut changes = vec![(0_isize, 0_isize); count + 1];
        for (index, (op, _)) in self.ops.iter().enumerate() {
            for value in graph.outputs_of(*op) {
                let known = &graph.values[value];
                let after_last_read = match is_alive(value) {
                    true => count,
                    false => starts.partition_point(|start| *start <= known.last_read),
                };
                let is_gone = isize::from(!is_kept(value) && !is_alive(value));
                for (at, sign) in [(index + 1, 1), (after_last_read.max(index + 1), -1)] {
                    changes[at].0 += sign * known.bytes as isize;
                    changes[at].1 += sign * is_gone;
                }
            }
        }
        let crossing = changes.iter().scan((0, 0), |sum, change| {
            *sum = (sum.0 + change.0, sum.1 + change.1);
            Some(*sum)
        });
        let places = crossing.enumerate().take(count - count / 5).skip(count / 4);
        let width = |(index, (bytes, _)): &(usize, (isize, isize))| {
            (*bytes as u128 * 1024) / (self.ops[*index - 1].1 - self.start).max(1) as u128
        };
        let narrowest = places.filter(|(_, (_, gone))| *gone == 0).min_by_key(width);
        let length = narrowest.map_or(count / 2, |(index, _)| index);
        self.take(graph, length, narrowest.is_some(), is_kept)
    }

    /// Takes all that is left, after which nothing is replayed from it.
    pub(crate) fn finish(&mut self, graph: &Graph, is_kept: impl Fn(ValueId) -> bool) -> Segment {
        self.take(graph, self.ops.len(), false, is_kept)
    }

    fn take(
        &mut self,
        graph: &Graph,
        length: usize,
        is_cut: bool,
        is_kept: impl Fn(ValueId) -> bool,
    ) -> Segment {
        let next = self.ops.get(length);
        let end = next.map_or(graph.values.next_idx(), |(op, _)| graph.first_output(*op));
        self.start = self.ops[..length]
            .last()
            .map_or(self.start, |(_, made)| *made);
        let ops = Vec::from_iter(self.ops.drain(..length).map(|(op, _)| op));
        let mut values = Vec::from_iter(ops.iter().flat_map(|op| graph.outputs_of(*op)));
        let crosses = |value: ValueId| graph.values[value].last_read >= end;
        values.extend(
            self.strays
                .extract_if(.., |value| is_cut || !crosses(*value)),
        );
        let is_wanted = |value: ValueId| match crosses(value) {
            true => !is_cut,
            false => graph.values[value].saved > 0,
        };
        let is_free = |value| is_cut && crosses(value);
        Segment {
            end: (end, self.start),
            cut: is_cut.then(|| values.iter().copied().filter(|it| crosses(*it)).collect()),
            spare: keeping_order(graph, &ops, is_wanted, is_free, is_kept),
            values,
        }
    }
}
