//! Orders a segment's values by the replay time that each saves for its bytes.

use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::{Graph, OpId, ValueId};

/// How many wanted values and replayed operators ask for each value that could be replayed.
struct Demands<'a> {
    graph: &'a Graph,
    counts: FxHashMap<ValueId, u32>,
}

/// Starts from nothing kept, and each time keeps the outputs of the operator that save the most.
/// Worths fall along the way, so evicting the least undoes the last choice. What is `is_free` is
/// there in any case.
pub(super) fn keeping_order(
    graph: &Graph,
    ops: &[OpId],
    is_wanted: impl Fn(ValueId) -> bool,
    is_free: impl Fn(ValueId) -> bool,
    is_keepable: impl Fn(ValueId) -> bool,
) -> Vec<(ValueId, u64)> {
    let values = ops.iter().flat_map(|op| graph.outputs_of(*op));
    let counts = values.filter(|value| !is_free(*value));
    let counts = counts
        .map(|value| (value, u32::from(is_wanted(value))))
        .collect();
    let mut demands = Demands { graph, counts };
    for &op in ops.iter().rev() {
        if demands.asked(op).next().is_some() {
            for operand in graph.operands_of(op) {
                (demands.counts.entry(*operand)).and_modify(|count| *count += 1);
            }
        }
    }
    let candidates = ops
        .iter()
        .filter_map(|op| Some((demands.worth(*op, &is_keepable)?, *op)));
    let (mut heap, mut order, mut least) =
        (BinaryHeap::from_iter(candidates), Vec::new(), u64::MAX);
    while let Some((known, op)) = heap.pop() {
        match demands.worth(op, &is_keepable) {
            Some(worth) if worth < known => heap.push((worth, op)),
            Some(worth) => {
                least = least.saturating_sub(1).min(worth);
                let kept: SmallVec<[_; 4]> = demands.asked(op).collect();
                demands.withdraw(op);
                for value in kept {
                    demands.counts.remove(&value);
                    order.push((value, least));
                }
            }
            None => {}
        }
    }
    order
}

impl Demands<'_> {
    fn asked(&self, op: OpId) -> impl Iterator<Item = ValueId> {
        let is_asked = |value: &ValueId| self.counts.get(value).is_some_and(|count| *count > 0);
        self.graph.outputs_of(op).filter(is_asked)
    }

    /// The nanoseconds that keeping an operator's outputs saves for each mebibyte.
    fn worth(&mut self, op: OpId, is_keepable: impl Fn(ValueId) -> bool) -> Option<u64> {
        if self.asked(op).next().is_none() || !self.asked(op).all(is_keepable) {
            return None;
        }
        let bytes: usize = self
            .asked(op)
            .map(|value| self.graph.values[value].bytes)
            .sum();
        let (nanoseconds, withdrawn) = self.withdraw(op);
        for value in withdrawn {
            self.counts.entry(value).and_modify(|count| *count += 1);
        }
        Some(nanoseconds.saturating_mul(1 << 20) / bytes.max(1) as u64)
    }

    /// The operator is no longer replayed. Returns the time of all that goes with it, and each
    /// value that is asked for once less.
    fn withdraw(&mut self, op: OpId) -> (u64, SmallVec<[ValueId; 16]>) {
        let (mut nanoseconds, mut withdrawn) = (0, SmallVec::new());
        let mut spared = SmallVec::<[_; 16]>::from_slice(&[op]);
        while let Some(op) = spared.pop() {
            nanoseconds += self.graph.ops[op].nanoseconds;
            for &operand in self.graph.operands_of(op) {
                let Some(count) = self.counts.get_mut(&operand) else {
                    continue;
                };
                *count -= 1;
                withdrawn.push(operand);
                let producer = self.graph.values[operand].producer.filter(|_| *count == 0);
                spared.extend(producer.filter(|op| self.asked(*op).next().is_none()));
            }
        }
        (nanoseconds, withdrawn)
    }
}
