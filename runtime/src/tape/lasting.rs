//! The part of a forward that lasts until backward.

use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::Stream;

use super::add_on::TapeAddOn;
use super::check::coverage::Coverage;
use super::check::expected::Expected;
use super::region::Region;
use super::source::{RecordedCall, Source, Sources};
use crate::graph::{Graph, OpId, SavedId, SpanId, Unneeded, ValueId};
use crate::keep::Keepers;
use crate::step::LiveGraph;

/// One forward's graph, with the calls and the bytes that it takes to replay it.
#[derive(Default)]
pub(crate) struct Tape {
    pub(crate) graph: Graph,
    /// One for each of the graph's values.
    pub(crate) sources: Sources,
    /// One for each of the graph's operators, until nothing needs that operator.
    pub(super) calls: IndexVec<OpId, Option<Box<RecordedCall>>>,
    /// One for each of the graph's spans that is no group.
    pub(crate) regions: FxHashMap<SpanId, Region>,
    /// The values that stay in memory although they could be replayed.
    pub(super) keepers: Keepers,
    /// What replay must give, for the values that are compared.
    pub(super) expected: FxHashMap<ValueId, Expected>,
    pub(super) coverage: Coverage,
    pub(crate) add_ons: Vec<Box<dyn TapeAddOn>>,
    /// This is set when autograd saves the first tensor.
    pub(super) live_graph: Option<LiveGraph>,
    /// How many of the graph's saved tensors autograd has let go of.
    pub(crate) dropped_saved: usize,
}

impl Tape {
    /// Adds a value that no operator makes. The caller gets one reference to it.
    pub(super) fn add_value(&mut self, span: SpanId, source: Source, bytes: usize) -> ValueId {
        let id = self.sources.push(source);
        let value = self.graph.add_value(span, bytes);
        debug_assert_eq!(id, value, "each value has its source");
        value
    }

    /// Takes one reference to a value away.
    pub(super) fn release(&mut self, value: ValueId) {
        self.graph.release(value);
        self.drop_unneeded();
    }

    /// Autograd has let go of a saved tensor.
    pub(super) fn drop_saved(&mut self, saved: SavedId) {
        self.graph.set_saved(saved, None);
        self.dropped_saved += 1;
        self.drop_unneeded();
    }

    /// Drops the calls and the bytes that the graph no longer needs.
    pub(super) fn drop_unneeded(&mut self) {
        for unneeded in self.graph.unneeded.drain(..) {
            match unneeded {
                Unneeded::Value(value) => {
                    self.sources[value] = Source::Unneeded;
                    self.expected.remove(&value);
                    self.keepers.remove(value);
                }
                Unneeded::Op(op) => self.calls[op] = None,
            }
        }
    }

    /// The stream on which a value was made, if an operator made it on an accelerator.
    pub(super) fn stream_of(&self, value: ValueId) -> Option<Stream> {
        let producer = self.graph.values[value].producer?;
        self.calls[producer].as_ref()?.stream
    }
}

impl Drop for Tape {
    /// Autograd drops most tapes before their backward has ended.
    fn drop(&mut self) {
        self.coverage.tell_sites(&self.graph);
    }
}
