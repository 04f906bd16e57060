//! A tape as the budget sees it: its costs, its model, and what it keeps by choice.

use std::sync::Arc;

use super::Tape;
use super::graph::{Graph, OpId, Shortcut, Source};
use crate::budget::{Budgeted, CostKey, Costs, Entry, Ledger, Model, ModelOp, ModelValue};

impl Tape {
    /// Enters a sealed tape in its budget's ledger.
    pub(super) fn enter_in(self: &Arc<Self>, ledger: &Ledger, saved_bytes: usize) {
        let mut entry = Entry {
            tape: Arc::<Self>::downgrade(self),
            saved_bytes,
            mask_bytes: 0,
            kept_bytes: 0,
        };
        let mut held = Vec::new();
        self.with_graph(|graph| {
            for value in &graph.values {
                match (&value.source, &value.shortcut) {
                    (Source::Held(value), _) => held.push(Arc::downgrade(value)),
                    (Source::Mask(mask), _) => entry.mask_bytes += mask.bytes(),
                    (_, Shortcut::Strong(..)) => entry.kept_bytes += value.bytes,
                    _ => {}
                }
            }
        });
        if self.state.lock().saved.iter().any(Option::is_some) {
            self.account
                .update(|site| site.held_bytes += entry.kept_bytes);
            ledger.admit(entry, held);
        }
    }
}

impl Budgeted for Tape {
    fn evict(&self, bytes: usize) -> usize {
        let mut freed = 0;
        self.with_graph(|graph| {
            for value in graph.values.iter_mut().rev() {
                if freed < bytes && matches!(value.shortcut, Shortcut::Strong(..)) {
                    value.shortcut = Shortcut::None;
                    freed += value.bytes;
                }
            }
        });
        self.account.update(|site| site.held_bytes -= freed);
        freed
    }

    fn note_costs(&self, costs: &mut Costs) {
        self.with_graph(|graph| {
            for (id, op) in graph.ops.iter().enumerate() {
                if let (Some(_), Some(time)) = (&op.call, op.time) {
                    costs.note(cost_key(graph, id), time);
                }
            }
        });
    }

    fn model(&self, costs: &Costs) -> Model {
        let state = &*self.state.lock();
        let Ok(sealed) = &state.sealed else {
            return Model::default();
        };
        let graph = &sealed.graph;
        let mut is_saved = vec![false; graph.values.len()];
        state
            .saved
            .iter()
            .flatten()
            .for_each(|value| is_saved[*value] = true);

        let is_free = |id: usize| matches!(graph.values[id].shortcut, Shortcut::Shared(..));
        let is_undecided = |&id: &usize| {
            matches!(graph.values[id].source, Source::Replay(_)) && !is_saved[id] && !is_free(id)
        };
        let describe = |id: usize| {
            let value = &graph.values[id];
            ModelValue {
                id,
                bytes: value.bytes,
                is_saved: is_saved[id] && !is_free(id),
                is_keepable: value.is_final,
            }
        };
        let needed = (0..graph.ops.len()).filter(|op| graph.ops[*op].call.is_some());
        let ops = needed.map(|op| ModelOp {
            nanoseconds: costs.of(cost_key(graph, op)),
            operands: graph
                .operands_of(op)
                .iter()
                .map(|operand| operand.value)
                .filter(is_undecided)
                .collect(),
            outputs: graph
                .outputs_of(op)
                .iter()
                .map(|output| describe(output.value))
                .collect(),
        });
        Model { ops: ops.collect() }
    }
}

fn cost_key(graph: &Graph, op: OpId) -> CostKey {
    let read = graph
        .operands_of(op)
        .iter()
        .map(|operand| operand.layout.bytes());
    let made = graph
        .outputs_of(op)
        .iter()
        .map(|output| graph.values[output.value].bytes);
    (graph.ops[op].operator.name, read.sum(), made.sum())
}
