//! Which saved values must be compared with forward, so that a difference in any of them shows.
//!
//! A difference in one value nearly always spreads to what is computed from it. So it is enough to
//! compare the last saved values of a replay, and those whose differences could vanish on the way to
//! them. In a transformer's layer that is one value of about twenty.

use rustc_hash::FxHashMap;

use super::dataflow::{Fate, Graph};
use super::ids::{OpId, ValueId};
use crate::base::work;
use crate::op::Flow;

/// An operator of a replay.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) op: OpId,
    /// The operator's chief output, as opposed to a mask or a statistic.
    pub(crate) result: ValueId,
    /// How a difference in an operand reaches that output.
    pub(crate) flow: Flow,
}

/// Which of a value's elements reach a comparison.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    #[default]
    None,
    Some,
    All,
}

/// The values to compare, of those that can be, if `links` are replayed in this order.
///
/// It walks backwards, and passes on to each operand how much of it a later comparison covers.
pub(crate) fn last_values<'a>(
    graph: &Graph,
    links: impl DoubleEndedIterator<Item = &'a Link>,
    is_comparable: impl Fn(ValueId) -> bool,
) -> Vec<ValueId> {
    let mut covers = FxHashMap::<ValueId, Cover>::default();
    let mut last = Vec::new();
    for link in links.rev() {
        work::count(1);
        let mut cover = covers.remove(&link.result).unwrap_or_default();
        if is_comparable(link.result) && cover < Cover::All {
            last.push(link.result);
            cover = Cover::All;
        }
        for other in graph.outputs_of(link.op).filter(|it| *it != link.result) {
            // What only autograd gets, such as a norm's mean, differs only if the result does.
            let is_by_product = graph.values[other].fate == Fate::Unread && cover > Cover::None;
            let is_covered = is_by_product || covers.remove(&other) == Some(Cover::All);
            if is_comparable(other) && !is_covered {
                last.push(other);
            }
        }
        let passed_on = match (link.flow, cover) {
            (Flow::Hides, _) | (_, Cover::None) => continue,
            (Flow::Mixes, _) => Cover::All,
            (Flow::Passes, cover) => cover,
            (Flow::Saturates, _) => Cover::Some,
        };
        for operand in graph.operands_of(link.op) {
            let known = covers.entry(*operand).or_default();
            *known = passed_on.max(*known);
        }
    }
    last
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::spans::SpanKind;

    /// A chain of operators, whose results are all saved. Returns the positions of the last ones.
    fn last_of_chain(flows: &[Flow], is_replayed: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut graph = Graph::default();
        let span = graph.begin_span(None, SpanKind::Region);
        let mut result = graph.add_value(span, 4);
        let mut links = Vec::new();
        for &flow in flows {
            let op = graph.add_op(span, 0, &[result], [4].into_iter());
            result = graph.first_output(op);
            links.push(Link { op, result, flow });
        }
        let replayed = links.iter().filter(|link| is_replayed(link.op.index()));
        let last = last_values(&graph, replayed, |_| true);
        last.iter().rev().map(|value| value.index() - 1).collect()
    }

    #[test]
    fn one_value_covers_all_that_it_is_computed_from() {
        let flows = [Flow::Mixes, Flow::Passes, Flow::Mixes, Flow::Passes];
        assert_eq!(last_of_chain(&flows, |_| true), [3]);
    }

    #[test]
    fn a_value_before_an_operator_that_can_absorb_a_difference_is_compared_too() {
        for flow in [Flow::Saturates, Flow::Hides] {
            let flows = [Flow::Mixes, Flow::Passes, flow, Flow::Mixes];
            assert_eq!(last_of_chain(&flows, |_| true), [1, 3]);
        }
    }

    #[test]
    fn a_value_that_is_not_replayed_covers_nothing() {
        assert_eq!(last_of_chain(&[Flow::Passes; 5], |op| op != 2), [1, 4]);
    }
}
