//! What backward runs for each saved tensor: each operator as late as possible, and each value
//! freed at its last use.
//!
//! Autograd chooses the order, so the schedule is made one request at a time. Entering a span
//! counts a use for all that will be asked of it, which keeps what is replayed on the way.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tch_checkpoint_bridge::Device;

use crate::base::work;
use crate::graph::{Graph, Import, OpId, SavedId, SpanId, ValueId};

pub(crate) type Values = SmallVec<[ValueId; 4]>;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Runs an operator, after fetching those of its operands that come from the store.
    Run {
        op: OpId,
        /// The operands that it is the last to use.
        frees: Values,
        /// The outputs that have a use.
        keeps: Values,
        /// The outputs that something needs which the schedule has not counted.
        wanted_later: Values,
    },
    /// Gives autograd the value that it asked for, fetching it if it comes from the store.
    Yield(ValueId),
    Free(ValueId),
}

/// Says whether a replayable value is still alive, and if so keeps it alive until it is freed.
pub(crate) type Reuse<'a> = &'a mut dyn FnMut(&Graph, ValueId) -> bool;

#[derive(Clone, Copy, Default)]
struct Demand {
    uses: u32,
    /// It needs no replay. A value from the store never does.
    is_ready: bool,
}

#[derive(Default)]
pub(crate) struct Schedule {
    /// For the replayer to drain.
    pub(crate) actions: Vec<Action>,
    demands: IndexVec<ValueId, Demand>,
    /// Whether an operator is yet to run, and so counts among its operands' uses.
    is_due: IndexVec<OpId, bool>,
    /// The spans that backward is in, each with the device whose thread entered it.
    entered: Vec<(SpanId, Device)>,
    /// The saved tensors of those spans that have not been asked for.
    claims: FxHashMap<SavedId, ValueId>,
    /// The imports of regions that backward has yet to enter, each with its scope.
    reservations: FxHashMap<SpanId, SmallVec<[(SpanId, ValueId); 2]>>,
}

impl Schedule {
    /// Backward has come to a saved tensor of `span`, on `device`.
    pub(crate) fn reach(
        &mut self,
        graph: &mut Graph,
        (span, saved): (SpanId, SavedId),
        device: Device,
        reuse: Reuse<'_>,
    ) {
        let is_behind = |(span, by): &mut _| *by == device && graph.spans[*span].start > saved;
        let passed: SmallVec<[_; 4]> = self.entered.extract_if(.., is_behind).collect();
        let ancestry: SmallVec<[_; 4]> = graph.spans.ancestry(span).collect();
        for &span in ancestry.iter().rev() {
            if self.entered.iter().all(|(entered, _)| *entered != span) {
                self.entered.push((span, device));
                self.enter(graph, span, reuse);
                self.cancel_frees();
            }
        }
        (passed.into_iter()).for_each(|(span, _)| self.leave(graph, span));
    }

    /// Makes the value of a saved tensor. Unless backward has reached it, nothing is kept on the way.
    pub(crate) fn request(&mut self, graph: &mut Graph, saved: SavedId, reuse: Reuse<'_>) {
        let value = match (self.claims.remove(&saved), graph.saved[saved]) {
            (Some(claimed), _) => claimed,
            (None, Some(asked_again)) => self.claim(graph, asked_again, reuse),
            (None, None) => return,
        };
        self.cancel_frees();
        for op in self.missing_ancestors(graph, value) {
            let mut frees = Values::new();
            for &operand in graph.operands_of(op) {
                self.demands[operand].uses -= 1;
                if self.demands[operand].uses == 0 {
                    frees.push(operand);
                }
            }
            let is_kept = |output: &ValueId| self.is_missing(*output);
            let keeps: Values = graph.outputs_of(op).filter(is_kept).collect();
            (keeps.iter()).for_each(|output| self.demands[*output].is_ready = true);
            let is_wanted_later =
                |output: &ValueId| graph.needs(*output) > self.demands[*output].uses;
            let wanted_later = graph.outputs_of(op).filter(is_wanted_later).collect();
            self.actions.push(Action::Run {
                op,
                frees,
                keeps,
                wanted_later,
            });
        }
        self.actions.push(Action::Yield(value));
        self.give_up(graph, value);
    }

    /// A saved tensor will not be asked for.
    pub(crate) fn cancel(&mut self, graph: &mut Graph, saved: SavedId) {
        if let Some(value) = self.claims.remove(&saved) {
            self.give_up(graph, value);
        }
    }

    /// Frees what was replayed and not used.
    pub(crate) fn end(&mut self, graph: &mut Graph) {
        while let Some((span, _)) = self.entered.pop() {
            self.leave(graph, span);
        }
    }

    fn enter(&mut self, graph: &mut Graph, span: SpanId, reuse: Reuse<'_>) {
        for index in 0..graph.spans[span].saved.len() {
            let saved = graph.spans[span].saved[index];
            if let Some(value) = graph.saved[saved] {
                self.claim(graph, value, reuse);
                self.claims.insert(saved, value);
            }
        }
        for index in 0..graph.spans[span].imports.len() {
            let Import { value, reader } = graph.spans[span].imports[index];
            if graph.is_needed(value) {
                self.claim(graph, value, reuse);
                let reserved = self.reservations.entry(reader).or_default();
                reserved.push((span, value));
            }
        }
        for (_, value) in self.reservations.remove(&span).unwrap_or_default() {
            self.give_up(graph, value);
        }
    }

    fn leave(&mut self, graph: &mut Graph, span: SpanId) {
        work::count(graph.spans[span].saved.len() + graph.spans[span].imports.len());
        for index in 0..graph.spans[span].saved.len() {
            self.cancel(graph, graph.spans[span].saved[index]);
        }
        for index in 0..graph.spans[span].imports.len() {
            let reader = graph.spans[span].imports[index].reader;
            let mut reserved = self.reservations.remove(&reader).unwrap_or_default();
            reserved.retain(|(scope, value)| {
                if *scope == span {
                    self.give_up(graph, *value);
                }
                *scope != span
            });
            if !reserved.is_empty() {
                self.reservations.insert(reader, reserved);
            }
        }
    }

    /// Counts a use of a value, and of all that must be replayed for it.
    fn claim(&mut self, graph: &mut Graph, root: ValueId, reuse: Reuse<'_>) -> ValueId {
        self.demands.resize(graph.values.len(), Demand::default());
        self.is_due.resize(graph.ops.len(), false);
        graph.retain(root);
        let mut wanted = SmallVec::<[_; 16]>::from_slice(&[root]);
        while let Some(value) = wanted.pop() {
            work::count(1);
            let demand = &mut self.demands[value];
            demand.uses += 1;
            if demand.uses > 1 {
                continue;
            }
            let missing = (graph.values[value].producer).filter(|_| !reuse(graph, value));
            demand.is_ready = missing.is_none();
            if let Some(op) = missing
                && !std::mem::replace(&mut self.is_due[op], true)
            {
                wanted.extend_from_slice(graph.operands_of(op));
            }
        }
        root
    }

    /// Takes a [claim](Self::claim) back.
    fn give_up(&mut self, graph: &mut Graph, root: ValueId) {
        let mut unwanted = SmallVec::<[_; 16]>::from_slice(&[root]);
        while let Some(value) = unwanted.pop() {
            let demand = &mut self.demands[value];
            demand.uses -= 1;
            match graph.values[value].producer {
                _ if demand.uses > 0 => {}
                Some(op) if !demand.is_ready => {
                    if !graph.outputs_of(op).any(|output| self.is_missing(output)) {
                        self.is_due[op] = false;
                        unwanted.extend_from_slice(graph.operands_of(op));
                    }
                }
                _ => self.actions.push(Action::Free(value)),
            }
        }
        graph.release(root);
    }

    /// A value is reused at once but freed later, so one that is claimed again must not be freed.
    fn cancel_frees(&mut self) {
        let is_claimed = |demand: Demand| demand.uses > 0 && demand.is_ready;
        (self.actions)
            .retain(|it| !matches!(it, Action::Free(value) if is_claimed(self.demands[*value])));
    }

    fn is_missing(&self, value: ValueId) -> bool {
        self.demands[value].uses > 0 && !self.demands[value].is_ready
    }

    /// The operators that must run to make `root`, in order. They are no longer due.
    fn missing_ancestors(&mut self, graph: &Graph, root: ValueId) -> SmallVec<[OpId; 16]> {
        let mut ops = SmallVec::new();
        let mut wanted = SmallVec::<[_; 16]>::from_slice(&[root]);
        while let Some(value) = wanted.pop() {
            if let Some(op) = graph.values[value].producer
                && self.is_missing(value)
                && std::mem::take(&mut self.is_due[op])
            {
                ops.push(op);
                wanted.extend_from_slice(graph.operands_of(op));
            }
        }
        ops.sort_unstable();
        ops
    }
}

#[cfg(test)]
mod tests;
