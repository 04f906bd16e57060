//! A region, reduced to what the choice of values depends on. Equal layers have equal models.

use rustc_hash::FxHashMap;

use crate::graph::{Fate, Graph, SpanId, ValueId};

/// A region's values are numbered from zero, in the order in which its operators made them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Model {
    pub(super) ops: Vec<ModelOp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ModelOp {
    pub(super) nanoseconds: u64,
    /// The operands that would have to be kept or replayed only for this operator's sake.
    pub(super) operands: Vec<usize>,
    pub(super) outputs: Vec<ModelValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ModelValue {
    pub(super) id: usize,
    pub(super) bytes: usize,
    /// Backward asks for the value, so it must be kept or replayed.
    pub(super) is_saved: bool,
    /// A value that is overwritten in forward cannot be kept.
    pub(super) is_keepable: bool,
}

impl Model {
    /// `is_held` says whether a value is in memory in any case, because a later region holds it.
    pub(crate) fn of(graph: &Graph, span: SpanId, is_held: impl Fn(ValueId) -> bool) -> Self {
        let mut ops = Vec::new();
        // The numbers of the values that are neither held nor asked for.
        let mut intermediates = FxHashMap::default();
        let mut ids = 0..;
        for &op in &graph.spans[span].ops {
            let mut operands = Vec::new();
            for operand in graph.operands_of(op) {
                operands.extend(intermediates.get(operand).copied());
            }
            let mut outputs = Vec::new();
            for (value, id) in graph.outputs_of(op).zip(&mut ids) {
                let (is_held, is_asked_for) = (is_held(value), graph.is_asked_for(value));
                if !is_held && !is_asked_for {
                    intermediates.insert(value, id);
                }
                outputs.push(ModelValue {
                    id,
                    bytes: graph.values[value].bytes,
                    is_saved: is_asked_for && !is_held,
                    is_keepable: graph.values[value].fate != Fate::Overwritten,
                });
            }
            if graph.is_op_needed(op) {
                ops.push(ModelOp {
                    nanoseconds: graph.ops[op].nanoseconds,
                    operands,
                    outputs,
                });
            }
        }
        Self { ops }
    }
}
