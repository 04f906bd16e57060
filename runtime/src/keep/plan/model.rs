//! A region, reduced to what the choice depends on.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::{Fate, Graph, SpanId, ValueId};

/// Its values are numbered from zero, in the order that the region's operators made them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Model {
    pub(super) ops: Vec<ModelOp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ModelOp {
    pub(super) nanoseconds: u64,
    /// The operands that would themselves have to be kept or replayed, and are not saved.
    pub(super) operands: Vec<usize>,
    pub(super) outputs: Vec<ModelValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ModelValue {
    pub(super) id: usize,
    pub(super) bytes: usize,
    pub(super) is_saved: bool,
    /// A value that is overwritten in forward cannot be kept.
    pub(super) is_keepable: bool,
}

impl Model {
    /// `is_held` says whether a value is held in any case, by a later region.
    pub(crate) fn of(graph: &Graph, span: SpanId, is_held: impl Fn(ValueId) -> bool) -> Self {
        let (mut ops, mut undecided) = (Vec::new(), FxHashMap::default());
        let mut ids = 0..;
        for &op in &graph.spans[span].ops {
            let operands = graph.operands_of(op).iter();
            let operands = operands.filter_map(|operand| undecided.get(operand).copied());
            let operands = operands.collect();
            let outputs = graph.outputs_of(op).zip(&mut ids).map(|(value, id)| {
                let is_held = is_held(value);
                if !is_held && !is_asked_for(graph, value) {
                    undecided.insert(value, id);
                }
                ModelValue {
                    id,
                    bytes: graph.values[value].bytes,
                    is_saved: !is_held && is_asked_for(graph, value),
                    is_keepable: graph.values[value].fate != Fate::Overwritten,
                }
            });
            let outputs = outputs.collect();
            if graph.is_op_needed(op) {
                let nanoseconds = graph.ops[op].nanoseconds;
                ops.push(ModelOp {
                    nanoseconds,
                    operands,
                    outputs,
                });
            }
        }
        Self { ops }
    }
}

fn is_asked_for(graph: &Graph, value: ValueId) -> bool {
    let known = &graph.values[value];
    known.saved > 0 || known.fate == Fate::Exported && graph.is_needed(value)
}

/// The time that keeping a value saves for each of its mebibytes. The least is evicted first.
pub(crate) fn worth(graph: &Graph, value: ValueId) -> u64 {
    let value = &graph.values[value];
    let nanoseconds = value.producer.map_or(0, |op| graph.ops[op].nanoseconds);
    nanoseconds.saturating_mul(1 << 20) / value.bytes.max(1) as u64
}

/// A region's kept values that no replay would read, because what comes after them is kept too.
pub(crate) fn useless(
    graph: &Graph,
    span: SpanId,
    is_kept: impl Fn(ValueId) -> bool,
) -> Vec<ValueId> {
    let (mut useless, mut read) = (Vec::new(), FxHashSet::<ValueId>::default());
    for &op in graph.spans[span].ops.iter().rev() {
        let mut must_run = false;
        for value in graph.outputs_of(op) {
            match (
                is_kept(value),
                is_asked_for(graph, value) || read.contains(&value),
            ) {
                (true, false) => useless.push(value),
                (false, true) => must_run = true,
                _ => {}
            }
        }
        if must_run {
            read.extend(graph.operands_of(op));
        }
    }
    useless
}
