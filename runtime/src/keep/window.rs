//! The latest operators of a forward, whose values have not been ranked yet.
//!
//! Operators enter at the back, and leave at the front as a [`Segment`]. A cut is placed in
//! hindsight: the window grows to one and a half segments, and is then divided where the fewest bytes
//! cross. In a stack of residual blocks that is between two blocks, wherever the loop is written.

use std::ops::RangeInclusive;

use super::order::{Need, Worth, keeping_order};
use super::ranking::Boundary;
use crate::graph::{Graph, OpId, ValueId};

/// With fewer operators there is no choice of boundary. The most is several transformer layers, and
/// keeps the ordering quick, whose time can grow with the square of the number.
const OPS_IN_A_WINDOW: RangeInclusive<usize> = 8..=160;

#[derive(Default)]
pub(super) struct Window {
    ops: Vec<WindowOp>,
    /// The bytes that forward made before the window's first operator.
    bytes_before: usize,
    /// Values from before the window that its operators read, and that no cut has.
    strays: Vec<ValueId>,
}

struct WindowOp {
    id: OpId,
    /// The bytes that forward had made once this operator had run.
    bytes_made: usize,
}

/// Operators that have left the window, and what is to become of their values.
pub(super) struct Segment {
    pub(super) end: Boundary,
    /// The bytes that forward had made by that boundary.
    pub(super) bytes_made: usize,
    pub(super) ending: Ending,
    /// The values that would save time.
    pub(super) spare: Vec<(ValueId, Worth)>,
    /// All of its values. Those that are in neither list leave the cache.
    pub(super) values: Vec<ValueId>,
}

/// What is at the end of a segment.
pub(super) enum Ending {
    /// The next segment is replayed from these values.
    Cut(Vec<ValueId>),
    /// The segment ends inside a layer, at a good place for replay to cut if it has to.
    InnerBoundary,
    Nothing,
}

/// What passes from the operators before some boundary to those after it.
#[derive(Clone, Copy, Default)]
struct Crossing {
    bytes: isize,
    /// How many of those values have been evicted. A cut cannot be made where there is one.
    missing: isize,
}

impl Window {
    pub(super) fn push(&mut self, id: OpId, new_bytes: usize) {
        let bytes_made = self.bytes_made() + new_bytes;
        self.ops.push(WindowOp { id, bytes_made });
    }

    pub(super) fn add_stray(&mut self, value: ValueId) {
        self.strays.push(value);
    }

    pub(super) fn starts_after(&self, graph: &Graph, value: ValueId) -> bool {
        let first = self.ops.first();
        first.is_none_or(|first| value < graph.first_output(first.id))
    }

    /// The values that the window's operators made.
    pub(super) fn values(&self, graph: &Graph) -> impl Iterator<Item = ValueId> {
        self.ops.iter().flat_map(|op| graph.outputs_of(op.id))
    }

    fn bytes_made(&self) -> usize {
        self.ops
            .last()
            .map_or(self.bytes_before, |op| op.bytes_made)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.ops.len() >= *OPS_IN_A_WINDOW.end()
    }

    /// Whether a segment of about `segment_bytes` can be taken off.
    pub(super) fn has_a_segment(&self, segment_bytes: usize) -> bool {
        let is_large = self.bytes_made() - self.bytes_before >= segment_bytes + segment_bytes / 2;
        self.is_full() || (is_large && self.ops.len() >= *OPS_IN_A_WINDOW.start())
    }

    /// Takes a segment off the front, with a cut at its end if one can be made. A value that
    /// `is_in_use` by the user's code may yet be read, so it crosses every later boundary.
    pub(super) fn cut(
        &mut self,
        graph: &Graph,
        is_kept: impl Fn(ValueId) -> bool,
        is_in_use: impl Fn(ValueId) -> bool,
    ) -> Segment {
        let Some(length) = self.narrowest_length(graph, &is_kept, is_in_use) else {
            return self.take(graph, self.ops.len() / 2, false, is_kept, |_| None);
        };
        self.take(graph, length, true, is_kept, |_| None)
    }

    /// Takes a segment off the front of a layer. The layer's input is its cut, so it gets no other.
    pub(super) fn divide_layer(
        &mut self,
        graph: &Graph,
        is_kept: impl Fn(ValueId) -> bool,
        is_in_use: impl Fn(ValueId) -> bool,
    ) -> Segment {
        let narrowest = self.narrowest_length(graph, |_| true, is_in_use);
        let length = narrowest.unwrap_or(self.ops.len() / 2);
        let mut segment = self.take(graph, length, false, is_kept, |_| None);
        segment.ending = Ending::InnerBoundary;
        segment
    }

    /// Takes all of the operators, with which a region has ended. Its results are what `is_in_use`,
    /// and they join the cut when a later operator reads them.
    pub(super) fn cut_after_region(
        &mut self,
        graph: &Graph,
        is_kept: impl Fn(ValueId) -> bool,
        is_in_use: impl Fn(ValueId) -> bool,
    ) -> Segment {
        let results = Vec::from_iter(self.values(graph).filter(|value| is_in_use(*value)));
        let need_of = |value| results.binary_search(&value).is_ok().then_some(Need::Free);
        let mut segment = self.take(graph, self.ops.len(), true, is_kept, need_of);
        // Backward wants a saved result even if no later operator reads it.
        let saved = results
            .iter()
            .filter(|value| graph.values[**value].saved_count > 0);
        segment
            .spare
            .extend(saved.map(|value| (*value, Worth::MAX)));
        segment
    }

    /// How many operators come before the boundary that the fewest bytes cross, for the bytes before it.
    fn narrowest_length(
        &self,
        graph: &Graph,
        is_kept: impl Fn(ValueId) -> bool,
        is_in_use: impl Fn(ValueId) -> bool,
    ) -> Option<usize> {
        let crossings = self.crossings(graph, is_kept, is_in_use);
        let count = self.ops.len();
        // The first quarter would make too short a segment. In the last fifth, it is not yet known
        // what will be read again.
        let lengths = count / 4..count - count / 5;
        let possible = lengths.filter(|length| crossings[*length].missing == 0);
        possible.min_by_key(|length| {
            let segment_bytes = self.ops[length - 1].bytes_made - self.bytes_before;
            crossings[*length].bytes as u128 * 1024 / segment_bytes.max(1) as u128
        })
    }

    /// Takes all of the operators, with no cut. Beside the saved values, backward is taken to ask for
    /// those that are `also_wanted`.
    pub(super) fn take_all(
        &mut self,
        graph: &Graph,
        is_kept: impl Fn(ValueId) -> bool,
        also_wanted: impl Fn(ValueId) -> bool,
    ) -> Segment {
        let need_of = |value| also_wanted(value).then_some(Need::Wanted);
        self.take(graph, self.ops.len(), false, is_kept, need_of)
    }

    /// What crosses the boundary before each of the operators.
    fn crossings(
        &self,
        graph: &Graph,
        is_kept: impl Fn(ValueId) -> bool,
        is_in_use: impl Fn(ValueId) -> bool,
    ) -> Vec<Crossing> {
        // First each entry gets the change from the boundary before it, and then the changes are added up.
        let mut crossings = vec![Crossing::default(); self.ops.len() + 1];
        for (index, op) in self.ops.iter().enumerate() {
            for value in graph.outputs_of(op.id) {
                let (known, is_in_use) = (&graph.values[value], is_in_use(value));
                let is_up_to_last_reader =
                    |op: &WindowOp| graph.first_output(op.id) <= known.last_read;
                let end = if is_in_use {
                    self.ops.len()
                } else {
                    self.ops
                        .partition_point(is_up_to_last_reader)
                        .max(index + 1)
                };
                let missing = isize::from(!is_in_use && !is_kept(value));
                crossings[index + 1].bytes += known.bytes as isize;
                crossings[index + 1].missing += missing;
                crossings[end].bytes -= known.bytes as isize;
                crossings[end].missing -= missing;
            }
        }
        for index in 1..crossings.len() {
            crossings[index].bytes += crossings[index - 1].bytes;
            crossings[index].missing += crossings[index - 1].missing;
        }
        crossings
    }

    /// `known_need` overrides what the graph says that backward will do about a value.
    fn take(
        &mut self,
        graph: &Graph,
        length: usize,
        ends_in_a_cut: bool,
        is_kept: impl Fn(ValueId) -> bool,
        known_need: impl Fn(ValueId) -> Option<Need>,
    ) -> Segment {
        let end = match self.ops.get(length) {
            Some(next) => graph.first_output(next.id),
            None => graph.values.next_idx(),
        };
        if let Some(last) = self.ops[..length].last() {
            self.bytes_before = last.bytes_made;
        }
        let ops = Vec::from_iter(self.ops.drain(..length).map(|op| op.id));
        let crosses = |value: ValueId| graph.values[value].last_read >= end;

        let mut values = Vec::from_iter(ops.iter().flat_map(|op| graph.outputs_of(*op)));
        // A stray that is read after the end waits for the next cut, unless there is one here.
        let is_settled = |stray: &mut ValueId| ends_in_a_cut || !crosses(*stray);
        values.extend(self.strays.extract_if(.., is_settled));
        let mut ending = Ending::Nothing;
        if ends_in_a_cut {
            ending = Ending::Cut(Vec::from_iter(
                values.iter().copied().filter(|value| crosses(*value)),
            ));
        }
        let need_of = |value: ValueId| {
            if let Some(need) = known_need(value) {
                need
            } else if crosses(value) && ends_in_a_cut {
                Need::Free
            } else if crosses(value) || graph.values[value].saved_count > 0 {
                Need::Wanted
            } else {
                Need::Intermediate
            }
        };
        Segment {
            end,
            bytes_made: self.bytes_before,
            ending,
            spare: keeping_order(graph, &ops, need_of, is_kept),
            values,
        }
    }
}
