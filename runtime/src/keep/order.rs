//! Works out the worth of a segment's values, which is the replay time that each saves for its bytes.
//!
//! A value's worth depends on what else is kept. Keeping the result of `gelu(x.mm(w))` saves both
//! operators, unless the product is kept too, or is replayed for something else. So the order is
//! greedy: it starts with nothing kept, and each time keeps the outputs of the operator that then save
//! the most. Worths fall along the way, so evicting the least undoes the last choice.

use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::graph::{Graph, OpId, SpanId, ValueId, Values};

/// Nanoseconds of replay that are saved for each mebibyte.
pub(super) type Worth = u64;

/// What backward will do about a value if nothing is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// It asks for the value.
    Wanted,
    /// It makes the value only if another value needs it.
    Intermediate,
    /// The value is in memory in any case.
    Free,
}

/// The values of `ops` that would save time, from the greatest worth to the least.
pub(super) fn keeping_order(
    graph: &Graph,
    ops: &[OpId],
    need_of: impl Fn(ValueId) -> Need,
    is_keepable: impl Fn(ValueId) -> bool,
) -> Vec<(ValueId, Worth)> {
    let mut demands = Demands::new(graph, ops, need_of);
    let mut candidates = BinaryHeap::new();
    for &op in ops {
        if let Some(worth) = demands.worth(op, &is_keepable) {
            candidates.push((worth, op));
        }
    }
    let (mut order, mut last_worth) = (Vec::new(), Worth::MAX);
    while let Some((old_worth, op)) = candidates.pop() {
        // An earlier choice may have changed the worth, so it is worked out again on its turn.
        let Some(worth) = demands.worth(op, &is_keepable) else {
            continue;
        };
        if worth < old_worth {
            candidates.push((worth, op));
            continue;
        }
        last_worth = worth.min(last_worth.saturating_sub(1));
        for value in demands.keep(op) {
            order.push((value, last_worth));
        }
    }
    order
}

/// For each value that is not in memory, how many saved tensors and replayed operators ask for it.
struct Demands<'a> {
    graph: &'a Graph,
    counts: FxHashMap<ValueId, u32>,
}

/// What follows when an operator is no longer replayed.
struct Withdrawal {
    /// The time of that operator, and of all that ran only for it.
    nanoseconds: u64,
    /// Each value that is asked for once less.
    operands: SmallVec<[ValueId; 16]>,
}

impl<'a> Demands<'a> {
    fn new(graph: &'a Graph, ops: &[OpId], need_of: impl Fn(ValueId) -> Need) -> Self {
        let mut counts = FxHashMap::with_capacity_and_hasher(ops.len(), Default::default());
        for value in ops.iter().flat_map(|op| graph.outputs_of(*op)) {
            let need = need_of(value);
            if need != Need::Free {
                counts.insert(value, u32::from(need == Need::Wanted));
            }
        }
        let mut demands = Self { graph, counts };
        for &op in ops.iter().rev() {
            if demands.is_replayed(op) {
                demands.ask_for(graph.operands_of(op));
            }
        }
        demands
    }

    fn ask_for(&mut self, values: &[ValueId]) {
        for value in values {
            if let Some(count) = self.counts.get_mut(value) {
                *count += 1;
            }
        }
    }

    fn asked_outputs(&self, op: OpId) -> impl Iterator<Item = ValueId> {
        let is_asked = |value: &ValueId| self.counts.get(value).is_some_and(|count| *count > 0);
        self.graph.outputs_of(op).filter(is_asked)
    }

    fn is_replayed(&self, op: OpId) -> bool {
        self.asked_outputs(op).next().is_some()
    }

    /// The worth of an operator's outputs, if keeping them would spare its replay.
    fn worth(&mut self, op: OpId, is_keepable: impl Fn(ValueId) -> bool) -> Option<Worth> {
        let outputs = Values::from_iter(self.asked_outputs(op));
        if outputs.is_empty() || !outputs.iter().copied().all(is_keepable) {
            return None;
        }
        let sizes = outputs.iter().map(|value| self.graph.values[*value].bytes);
        let bytes = sizes.sum::<usize>().max(1) as u64;
        // The operator is withdrawn only to see what that saves, and is then put back.
        let withdrawal = self.withdraw(op);
        self.ask_for(&withdrawal.operands);
        Some(withdrawal.nanoseconds.saturating_mul(1 << 20) / bytes)
    }

    /// Takes an operator's outputs as kept, and returns them.
    fn keep(&mut self, op: OpId) -> Values {
        let outputs = Values::from_iter(self.asked_outputs(op));
        self.withdraw(op);
        for value in &outputs {
            self.counts.remove(value);
        }
        outputs
    }

    fn withdraw(&mut self, op: OpId) -> Withdrawal {
        let mut withdrawal = Withdrawal {
            nanoseconds: 0,
            operands: SmallVec::new(),
        };
        let mut spared = SmallVec::<[_; 16]>::from_slice(&[op]);
        while let Some(op) = spared.pop() {
            withdrawal.nanoseconds += self.graph.ops[op].nanoseconds;
            for &operand in self.graph.operands_of(op) {
                let Some(count) = self.counts.get_mut(&operand) else {
                    continue;
                };
                *count -= 1;
                withdrawal.operands.push(operand);
                if *count == 0
                    && let Some(producer) = self.graph.values[operand].producer
                    && !self.is_replayed(producer)
                {
                    spared.push(producer);
                }
            }
        }
        withdrawal
    }
}

/// A region's kept values that no replay would read, because what comes after them is kept too.
pub(super) fn useless_values(
    graph: &Graph,
    span: SpanId,
    is_kept: impl Fn(ValueId) -> bool,
) -> Vec<ValueId> {
    let mut useless = Vec::new();
    let mut read_by_replay = FxHashSet::<ValueId>::default();
    for &op in graph.spans[span].ops.iter().rev() {
        let mut is_replayed = false;
        for value in graph.outputs_of(op) {
            let is_wanted = graph.is_asked_for(value) || read_by_replay.contains(&value);
            if !is_kept(value) {
                is_replayed |= is_wanted;
            } else if !is_wanted {
                useless.push(value);
            }
        }
        if is_replayed {
            read_by_replay.extend(graph.operands_of(op));
        }
    }
    useless
}
