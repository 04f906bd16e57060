//! A tape: one forward's graph, with the calls and the bytes that it takes to replay it.

use std::sync::Arc;

use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tch::Kind;
use tch_checkpoint_bridge::{Captured, Device, Layout, StorageId, Stream, Version};
use tch_checkpoint_policy::Policy;

use super::budget::{Budgeted, Keeping};
use super::check::{Expected, Watched};
use super::coverage::{Coverage, Path};
use super::peak::Cutter;
use super::random::Randomness;
use super::slots::Slot;
use super::split::Splits;
use crate::op::{Keeper, Operator};
use crate::op::precision::Precision;
use crate::base::site::Check;
use crate::graph::{Graph, OpId, SpanId, Unneeded, ValueId};
use crate::graph::placement::GroupId;
use crate::storage::tracked::{Hold, StorageVersion};
use crate::storage::account::{Account, Alive};
use crate::storage::mask::Mask;
use crate::storage::pool::Kept;
use crate::storage::ranks::Split;
use crate::storage::owned::OwnedStorage;
use crate::storage::traffic::{Need, Traffic};

/// It owns no tensor with history, since autograd's graph owns it.
#[derive(Default)]
pub(crate) struct Tape {
    pub(crate) graph: Graph,
    pub(crate) sources: IndexVec<ValueId, Source>,
    /// Dropped when nothing needs the operator.
    pub(crate) calls: IndexVec<OpId, Option<Box<RecordedCall>>>,
    pub(crate) regions: FxHashMap<SpanId, Recorded>,
    pub(crate) cutters: SmallVec<[Cutter; 1]>,
    pub(crate) traffic: Traffic,
    /// What replay must give, for the values that are compared.
    pub(crate) expected: FxHashMap<ValueId, Expected>,
    pub(crate) coverage: Coverage,
    /// Backward has asked for one of its saved tensors.
    pub(crate) has_met_backward: bool,
    /// Outermost first.
    pub(super) open: Vec<Region>,
    /// The last region, while its next part may still come.
    pub(super) paused: Option<Region>,
    /// The group of the last outermost region, which the next may join.
    pub(super) group: Option<(GroupId, SpanId)>,
    /// The storages that the outermost region or group has seen.
    pub(super) slots: FxHashMap<StorageId, Slot>,
    pub(super) slots_after_sweep: usize,
    /// The one stream of each device on which that region or group is recorded.
    pub(super) streams: SmallVec<[Stream; 1]>,
    /// The coarsest among the operators of that region or group.
    pub(super) precision: Precision,
    pub(super) watched: Watched,
    pub(super) splits: Splits,
    pub(super) budgets: Vec<Budgeted>,
    pub(super) alive: Option<Alive>,
    pub(super) dropped_saved: usize,
    pub(super) is_closed: bool,
}

/// What backward knows of a region.
pub(crate) struct Recorded {
    pub(crate) account: Arc<Account>,
    pub(crate) is_checked: bool,
    /// It is replayed one segment at a time, from what a cache has.
    pub(crate) is_cut: bool,
}

/// A region that is being recorded.
pub(super) struct Region {
    pub(super) span: SpanId,
    pub(super) account: Arc<Account>,
    pub(super) policy: Arc<Policy>,
    pub(super) check: Check,
    /// The operators that its site has seen not to repeat themselves.
    pub(super) held_operators: Vec<&'static str>,
    pub(super) path: Path,
    /// It may get cuts that no option asks for.
    pub(super) may_be_cut: bool,
    /// That of its last operator.
    pub(super) device: Option<Device>,
    pub(super) keeper: Keeper,
    pub(super) keeping: Option<Keeping>,
    /// The group of the last region right inside it.
    pub(super) group: Option<(GroupId, SpanId)>,
}

/// Where backward gets a value.
pub(crate) enum Source {
    Replay(Replayable),
    Held(Hold),
    Split(Arc<Split>),
    Mask(Mask),
    Zeros(Device),
    /// Memory whose one reader overwrites it or looks only at its shape.
    Blank(Device),
    Unneeded,
}

#[derive(Default)]
pub(crate) struct Replayable {
    /// While its storage is alive and in this state, it needs no replay.
    pub(crate) moment: Option<StorageVersion>,
    /// The type of its numbers, unless they are integers.
    pub(super) kind: Option<Kind>,
    pub(super) precision: Precision,
    pub(super) kept: Option<Kept>,
    /// A kernel left some of its bytes as they were, so replay need not give the same ones.
    pub(super) has_gaps: bool,
}

pub(crate) struct RecordedCall {
    pub(crate) operator: &'static Operator,
    pub(crate) captured: Captured,
    pub(crate) randomness: Randomness,
    pub(crate) stream: Option<Stream>,
    /// How it reads each of its operands' values.
    pub(crate) layouts: Vec<Layout>,
    /// Where each of its outputs comes from.
    pub(crate) origins: SmallVec<[Origin; 1]>,
    /// The version of the quantized operand that `captured` holds.
    pub(crate) quantized: Option<(Version, u32, Vec<i64>)>,
}

pub(crate) enum Origin {
    Returned { index: usize, layout: Layout },
    WrittenOver(ValueId),
}

impl Tape {
    /// Drops the calls and the bytes that the graph no longer needs.
    pub(crate) fn drop_unneeded(&mut self) {
        for unneeded in self.graph.unneeded.drain(..) {
            match unneeded {
                Unneeded::Value(value) => {
                    self.sources[value] = Source::Unneeded;
                    self.expected.remove(&value);
                    (self.cutters.iter()).for_each(|cutter| cutter.cache.lock().remove(value));
                }
                Unneeded::Op(op) => self.calls[op] = None,
            }
        }
    }

    /// A count that grows whenever autograd saves a tensor or lets go of one.
    pub(crate) fn saved_and_dropped(&self) -> usize {
        self.graph.saved.len() + self.dropped_saved
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(crate) fn replayable(&mut self, value: ValueId) -> Option<&mut Replayable> {
        match &mut self.sources[value] {
            Source::Replay(replayable) => Some(replayable),
            _ => None,
        }
    }

    /// The innermost open region. Only while there is one do operators come here.
    pub(super) fn region(&mut self) -> &mut Region {
        self.open.last_mut().expect("a region is open")
    }

    /// Adds a value that no operator makes. The caller has its first need.
    pub(super) fn add_value(&mut self, source: Source, bytes: usize) -> ValueId {
        let span = self.region().span;
        self.sources.push(source);
        self.graph.add_value(span, bytes)
    }

    pub(super) fn release(&mut self, value: ValueId) {
        self.graph.release(value);
        self.drop_unneeded();
    }

    /// The innermost region holds this storage.
    pub(super) fn add_traffic(&mut self, stored: &Arc<OwnedStorage>, need: Need) {
        if let Some(region) = self.open.last() {
            let sender = (&region.account, region.policy.offload);
            (self.traffic).add(stored, sender, self.graph.saved.next_idx(), need);
        }
    }
}
