//! Decides what backward runs for each saved tensor: each operator as late as possible, and each
//! value freed at its last use.
//!
//! Autograd chooses the order in which it asks for saved tensors, so the schedule is made one request
//! at a time. The tool for that is a *claim*, which counts one use of a value and, if the value has
//! to be replayed, one use of each operand behind it. A value is freed when its uses reach zero.
//!
//! When backward enters a span, all of that span's saved tensors are claimed at once. In the chain
//! `a -> b -> c`, where `b` and `c` are saved, autograd asks for `c` first. That replays `b` on the
//! way, and the claim on `b` keeps it alive until autograd asks for it too.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tch_checkpoint_bridge::Device;

use super::dataflow::Graph;
use super::ids::{OpId, SavedId, SpanId, ValueId, Values};
use super::spans::Import;
use crate::base::work;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Run(Run),
    /// Gives autograd the value that it asked for.
    Yield(ValueId),
    Free(ValueId),
}

/// Runs an operator again. Its operands have been made by now, or else are held.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) op: OpId,
    /// The operands that this operator is the last to use.
    pub(crate) frees: Values,
    /// The outputs that have a use which the schedule has counted.
    pub(crate) keeps: Values,
    /// The outputs that something needs which the schedule has not counted.
    pub(crate) wanted_later: Values,
}

/// Says whether a value that could be replayed is still in memory. If so, the callee must keep it
/// there until the schedule frees it.
pub(crate) type Reuse<'a> = &'a mut dyn FnMut(&Graph, ValueId) -> bool;

#[derive(Clone, Copy, Default)]
struct Demand {
    uses: u32,
    /// The value needs no replay, because it is held, is reused or has been replayed already.
    is_ready: bool,
}

/// A span that backward is in.
struct Entered {
    span: SpanId,
    /// Autograd has a thread for each device, and each of them moves through the spans by itself.
    device: Device,
}

/// A claim on a value that a region imports, which lasts until backward enters that region.
struct Reservation {
    /// The span that made the claim. Leaving it ends the claim too.
    scope: SpanId,
    value: ValueId,
}

#[derive(Default)]
pub(crate) struct Schedule {
    /// The schedule only lists what is to be done. The replayer drains this list, and does it.
    pub(crate) actions: Vec<Action>,
    demands: IndexVec<ValueId, Demand>,
    /// Whether each operator has yet to run, and so counts among its operands' uses.
    is_due: IndexVec<OpId, bool>,
    entered: Vec<Entered>,
    /// The claims for the saved tensors that autograd has not asked for yet.
    claims: FxHashMap<SavedId, ValueId>,
    /// The reservations of each region that backward has yet to enter.
    reservations: FxHashMap<SpanId, SmallVec<[Reservation; 2]>>,
}

impl Schedule {
    /// Backward has come to a saved tensor of `span`. Enters the spans around that tensor, and leaves
    /// those that lie behind it.
    pub(crate) fn reach(
        &mut self,
        graph: &mut Graph,
        span: SpanId,
        saved: SavedId,
        device: Device,
        reuse: Reuse<'_>,
    ) {
        let is_behind = |entered: &mut Entered| {
            entered.device == device && graph.spans[entered.span].first_saved > saved
        };
        let behind: SmallVec<[_; 4]> = self.entered.extract_if(.., is_behind).collect();
        let ancestry: SmallVec<[_; 4]> = graph.spans.ancestry(span).collect();
        for &span in ancestry.iter().rev() {
            if self.entered.iter().all(|entered| entered.span != span) {
                self.entered.push(Entered { span, device });
                self.enter(graph, span, reuse);
                self.cancel_frees();
            }
        }
        // Leaving comes second, so that a value which both spans use is not freed in between.
        for entered in behind {
            self.leave(graph, entered.span);
        }
    }

    /// Lists the actions that make the value of a saved tensor. Unless backward has
    /// [reached](Self::reach) the tensor, nothing that is made on the way stays.
    pub(crate) fn request(&mut self, graph: &mut Graph, saved: SavedId, reuse: Reuse<'_>) {
        let value = if let Some(claimed) = self.claims.remove(&saved) {
            claimed
        } else if let Some(value) = graph.saved[saved] {
            self.claim(graph, value, reuse);
            value
        } else {
            return;
        };
        self.cancel_frees();
        for op in self.take_missing_ancestors(graph, value) {
            let run = self.plan_run(graph, op);
            self.actions.push(Action::Run(run));
        }
        self.actions.push(Action::Yield(value));
        self.give_up(graph, value);
    }

    /// Notes that a saved tensor will not be requested.
    pub(crate) fn cancel(&mut self, graph: &mut Graph, saved: SavedId) {
        if let Some(value) = self.claims.remove(&saved) {
            self.give_up(graph, value);
        }
    }

    /// Leaves every span, which frees what was replayed and not used.
    pub(crate) fn end(&mut self, graph: &mut Graph) {
        while let Some(entered) = self.entered.pop() {
            self.leave(graph, entered.span);
        }
        debug_assert!(self.claims.is_empty() && self.reservations.is_empty());
    }

    fn plan_run(&mut self, graph: &Graph, op: OpId) -> Run {
        let mut run = Run {
            op,
            frees: Values::new(),
            keeps: Values::new(),
            wanted_later: Values::new(),
        };
        for &operand in graph.operands_of(op) {
            let demand = &mut self.demands[operand];
            debug_assert!(demand.is_ready, "{operand} is made before it is read");
            demand.uses -= 1;
            if demand.uses == 0 {
                run.frees.push(operand);
            }
        }
        for output in graph.outputs_of(op) {
            if self.is_missing(output) {
                self.demands[output].is_ready = true;
                run.keeps.push(output);
            }
            if graph.ref_count(output) > self.demands[output].uses {
                run.wanted_later.push(output);
            }
        }
        run
    }

    fn enter(&mut self, graph: &mut Graph, span: SpanId, reuse: Reuse<'_>) {
        // These loops go by index, because a claim changes the graph.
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
                let reservations = self.reservations.entry(reader).or_default();
                reservations.push(Reservation { scope: span, value });
            }
        }
        // The span's own claims now keep alive whatever it needs of its imports.
        for reservation in self.reservations.remove(&span).unwrap_or_default() {
            self.give_up(graph, reservation.value);
        }
    }

    fn leave(&mut self, graph: &mut Graph, span: SpanId) {
        work::count(graph.spans[span].saved.len() + graph.spans[span].imports.len());
        for index in 0..graph.spans[span].saved.len() {
            self.cancel(graph, graph.spans[span].saved[index]);
        }
        for index in 0..graph.spans[span].imports.len() {
            let reader = graph.spans[span].imports[index].reader;
            for reservation in self.reservations.remove(&reader).unwrap_or_default() {
                if reservation.scope == span {
                    self.give_up(graph, reservation.value);
                } else {
                    self.reservations
                        .entry(reader)
                        .or_default()
                        .push(reservation);
                }
            }
        }
    }

    /// Counts a use of a value, and of all that must be replayed for it.
    fn claim(&mut self, graph: &mut Graph, root: ValueId, reuse: Reuse<'_>) {
        self.demands.resize(graph.values.len(), Demand::default());
        self.is_due.resize(graph.ops.len(), false);
        graph.retain(root);
        let mut pending = SmallVec::<[_; 16]>::from_slice(&[root]);
        while let Some(value) = pending.pop() {
            work::count(1);
            let demand = &mut self.demands[value];
            demand.uses += 1;
            if demand.uses > 1 {
                continue;
            }
            match graph.values[value].producer {
                Some(op) if !reuse(graph, value) => {
                    demand.is_ready = false;
                    if !self.is_due[op] {
                        self.is_due[op] = true;
                        pending.extend_from_slice(graph.operands_of(op));
                    }
                }
                _ => demand.is_ready = true,
            }
        }
    }

    /// Takes a [claim](Self::claim) back.
    fn give_up(&mut self, graph: &mut Graph, root: ValueId) {
        let mut pending = SmallVec::<[_; 16]>::from_slice(&[root]);
        while let Some(value) = pending.pop() {
            let demand = &mut self.demands[value];
            demand.uses -= 1;
            if demand.uses > 0 {
                continue;
            }
            if demand.is_ready {
                self.actions.push(Action::Free(value));
            } else if let Some(op) = graph.values[value].producer
                && !graph.outputs_of(op).any(|output| self.is_missing(output))
            {
                self.is_due[op] = false;
                pending.extend_from_slice(graph.operands_of(op));
            }
        }
        graph.release(root);
    }

    /// A value is reused at once, but freed only when the actions are done. So a value that has been
    /// claimed again since its `Free` was listed must not be freed.
    fn cancel_frees(&mut self) {
        self.actions.retain(|action| match action {
            Action::Free(value) => {
                let demand = self.demands[*value];
                demand.uses == 0 || !demand.is_ready
            }
            Action::Run(_) | Action::Yield(_) => true,
        });
    }

    fn is_missing(&self, value: ValueId) -> bool {
        self.demands[value].uses > 0 && !self.demands[value].is_ready
    }

    /// The operators that must run to make `root`, in forward's order. They are no longer due.
    fn take_missing_ancestors(&mut self, graph: &Graph, root: ValueId) -> SmallVec<[OpId; 16]> {
        let mut ops = SmallVec::new();
        let mut pending = SmallVec::<[_; 16]>::from_slice(&[root]);
        while let Some(value) = pending.pop() {
            if let Some(op) = graph.values[value].producer
                && self.is_missing(value)
                && self.is_due[op]
            {
                self.is_due[op] = false;
                ops.push(op);
                pending.extend_from_slice(graph.operands_of(op));
            }
        }
        ops.sort_unstable();
        ops
    }
}

#[cfg(test)]
mod tests;
