//! Divides a tape's operators on one device into segments, so that backward replays one at a time.
//!
//! That happens under `peak`. It also happens in a region with no option that is most of its step,
//! because one replay of such a region would take as much memory as the plain run. With no limit to
//! evict for, that region keeps its cuts and nothing else.
//!
//! Under `peak` there is also a cut after each layer, where a run with no option would hold a value.
//! Once all optional values have gone, the two runs therefore hold the same and replay the same.

use std::sync::Arc;

use tch_checkpoint_bridge::{Device, Storage};

use super::cache::{Maker, SharedCache};
use super::destination::Destination;
use super::forward::Forward;
use super::mover::Mover;
use super::moves::Moves;
use super::peak::{PeakLimit, PeakLimitInUse};
use super::plain_bound::PlainBound;
use super::ranking::Class;
use super::window::{Ending, Segment, Window};
use crate::graph::{Fate, Graph, OpId, ValueId};
use crate::storage::account::Account;
use crate::storage::owned::OwnedStorage;

/// A segment makes this share of a `peak`. Eviction can join segments but not split one, so they
/// start small enough that a replay, its gradients and the cuts all fit together.
const SEGMENTS_IN_A_PEAK: usize = 12;
/// A region with no option is cut only once it has saved this much, and into no smaller segments.
/// Less than this is nobody's reason to run out of memory.
pub(super) const LARGE_BYTES: usize = 8 << 20;
/// With no limit to evict it, a cut must be this many times smaller than its segment. All such cuts
/// together then take at most a quarter of what forward made.
const LEAST_NARROWNESS: usize = 4;
/// Under a very tight `peak`, replay would take a time in the square of the tape's length. So once it
/// has run this many times the tape's operators, the limit is raised instead.
const MOST_REPLAYS: usize = 4;

pub(super) struct Cutter {
    pub(super) device: Device,
    pub(super) cache: SharedCache,
    limit: Option<PeakLimitInUse>,
    window: Window,
    /// The window's last operator ended a region. The cut there waits for the next operator, because
    /// the temporaries of the region's own statement are still in use at its end.
    is_at_a_regions_end: bool,
    plain_bound: PlainBound,
    /// Under a limit, the account of a recent operator, through which the step's bytes are read.
    account: Option<Arc<Account>>,
    replayed_ops: usize,
    /// There is one if the cache's values may leave the device.
    mover: Option<Mover>,
}

impl Cutter {
    pub(super) fn new(device: Device, limit: Option<Arc<PeakLimit>>) -> Self {
        Self {
            device,
            cache: match &limit {
                Some(limit) => limit.caches().add_cache(),
                None => SharedCache::default(),
            },
            limit: limit.map(PeakLimitInUse::new),
            window: Window::default(),
            is_at_a_regions_end: false,
            plain_bound: PlainBound::default(),
            account: None,
            replayed_ops: 0,
            mover: None,
        }
    }

    /// Lets the cache's values go to `destination`, if it has a limit and no other destination.
    pub(super) fn allow_moves(
        &mut self,
        destination: Arc<dyn Destination>,
        account: &Arc<Account>,
    ) {
        if let (Some(limit), None) = (&self.limit, &self.mover) {
            self.mover = Some(Mover::new(destination.clone(), limit));
            self.cache
                .lock()
                .allow_moves(Moves::new(destination, account.clone()));
        }
    }

    /// Backward has come to the operator that made `position`.
    pub(super) fn fetch_ahead(&mut self, position: ValueId) {
        if let (Some(mover), Some(limit)) = (&mut self.mover, &self.limit) {
            mover.fetch_ahead(&self.cache, limit, position);
        }
    }

    pub(super) fn serves(&self, device: Device, limit: Option<&Arc<PeakLimit>>) -> bool {
        let own_limit = self.limit.as_deref().map(std::ptr::from_ref);
        self.device == device && own_limit == limit.map(Arc::as_ptr)
    }

    /// Keeps an operator's outputs, and those of its operands that it reads across a cut.
    pub(super) fn add_operator(
        &mut self,
        account: &Arc<Account>,
        forward: Forward<'_>,
        op: OpId,
        new_bytes: usize,
        is_in_a_layer: bool,
    ) {
        let graph = forward.graph;
        if self.limit.is_some() && self.window.is_empty() {
            self.cache.lock().set_in_a_layer(is_in_a_layer);
            self.account = Some(account.clone());
        }
        let operands = graph.operands_of(op).iter().copied();
        for value in operands.chain(graph.outputs_of(op)) {
            let Some(owned) = forward.own(value, account) else {
                continue;
            };
            if owned.device != self.device {
                continue;
            }
            let mut cache = self.cache.lock();
            let (ranking, made) = (cache.ranking(), &graph.values[value]);
            let known = ranking.class(value);
            let class = if let Some(Class::Cut(boundary)) = known {
                Class::Cut(boundary)
            } else if let Some(boundary) = ranking.cut_in_forward(value, made.last_read) {
                Class::Cut(boundary)
            } else {
                let is_from_before =
                    made.producer != Some(op) && self.window.starts_after(graph, value);
                if is_from_before && known != Some(Class::Working) {
                    self.window.add_stray(value);
                }
                known.unwrap_or(Class::Working)
            };
            cache.insert(graph, value, class, owned, Maker::Forward);
        }
        self.window.push(op, new_bytes);
        if self.mover.is_some() {
            let (first_output, nanoseconds) = (graph.first_output(op), graph.ops[op].nanoseconds);
            self.cache
                .lock()
                .with_moves(|moves| moves.link.add_operator(first_output, nanoseconds));
        }
        if self.limit.is_some() {
            self.plain_bound.add(graph.outputs_of(op));
        }
    }

    /// A layer begins or ends, or an outermost region ends.
    pub(super) fn note_edge_of_region(&mut self, forward: Forward<'_>) {
        if self.limit.is_some() {
            self.is_at_a_regions_end = !self.window.is_empty();
            self.stay_within_plain(forward);
        }
    }

    pub(super) fn stay_within_plain(&mut self, forward: Forward<'_>) {
        if let Some(account) = &self.account {
            self.plain_bound
                .enforce(&self.cache, forward, account.step_bytes());
        }
    }

    /// Makes a cut if one is due. All that the window's last operator saves is known by now.
    pub(super) fn before_operator(&mut self, forward: Forward<'_>, is_in_a_layer: bool) {
        if let Some(segment) = self.take_due_segment(forward) {
            self.rank_segment(forward.graph, segment);
            self.stay_within_plain(forward);
        } else if let Some(account) = &self.account {
            self.plain_bound
                .drop_passing(&self.cache, forward, account.step_bytes());
        }
        if is_in_a_layer
            && !self.device.is_cpu()
            && let Some(limit) = &self.limit
        {
            limit.leave_room_for_later();
        }
        if let Some(mover) = &self.mover {
            mover.copy_ahead(&self.cache);
        }
    }

    fn take_due_segment(&mut self, forward: Forward<'_>) -> Option<Segment> {
        let graph = forward.graph;
        let is_kept = |value| self.cache.lock().contains(value);
        let is_in_use = |value| forward.is_in_use(value);
        if std::mem::take(&mut self.is_at_a_regions_end) {
            return Some(self.window.cut_after_region(graph, is_kept, is_in_use));
        }
        let segment_bytes = match &self.limit {
            Some(limit) => limit.room() / SEGMENTS_IN_A_PEAK,
            // Segments grow with the cuts, so that both stay near the square root of the whole.
            None => LARGE_BYTES.max(self.cache.lock().ranking().cut_bytes()),
        };
        if !self.window.has_a_segment(segment_bytes) {
            return None;
        }
        if self.cache.lock().ranking().is_in_a_layer {
            return Some(self.window.divide_layer(graph, is_kept, is_in_use));
        }
        let mut segment = self.window.cut(graph, is_kept, is_in_use);
        if self.limit.is_none() && !self.is_worth_its_cut(graph, &segment, segment_bytes) {
            segment.ending = Ending::Nothing;
        }
        Some(segment)
    }

    fn is_worth_its_cut(&self, graph: &Graph, segment: &Segment, wanted_bytes: usize) -> bool {
        let Ending::Cut(cut) = &segment.ending else {
            return false;
        };
        let width: usize = cut.iter().map(|value| graph.values[*value].bytes).sum();
        let length = segment.bytes_made
            - self
                .cache
                .lock()
                .ranking()
                .bytes_made_before_last_boundary();
        length >= wanted_bytes / 2 && length >= LEAST_NARROWNESS * width
    }

    /// Ranks what is left in the window, from which nothing later will be replayed.
    pub(super) fn finish_window(&mut self, graph: &Graph) {
        let is_kept = |value| self.cache.lock().contains(value);
        let segment = self.window.take_all(graph, is_kept, |_| false);
        self.rank_segment(graph, segment);
        self.is_at_a_regions_end = false;
        self.cache.lock().set_in_a_layer(false);
    }

    fn rank_segment(&mut self, graph: &Graph, mut segment: Segment) {
        if self.limit.is_none() {
            segment.spare.clear();
        }
        if let (Some(mover), Ending::Cut(_)) = (&mut self.mover, &segment.ending) {
            mover.count_cut();
        }
        self.cache.lock().rank_segment(graph, segment);
        self.plain_bound.forget_ranked(&self.cache);
    }

    /// Keeps a value that replay has made, if it crosses a cut or `is_wanted_later`.
    pub(super) fn add_replayed(
        &self,
        graph: &Graph,
        value: ValueId,
        storage: &Storage,
        is_wanted_later: bool,
    ) {
        let made = &graph.values[value];
        if made.fate == Fate::Overwritten || !graph.is_needed(value) {
            return;
        }
        let mut cache = self.cache.lock();
        let class = match cache.ranking().cut_in_replay(value, made.last_read) {
            Some(boundary) => Class::Cut(boundary),
            None if is_wanted_later => Class::Working,
            None => return,
        };
        let owned = OwnedStorage::uncharged(storage.clone());
        cache.insert(graph, value, class, owned, Maker::Replay);
    }

    pub(super) fn count_replayed(&mut self, graph: &Graph, ops: usize) {
        self.replayed_ops += ops;
        if let Some(limit) = &self.limit
            && self.replayed_ops > MOST_REPLAYS * graph.ops.len()
        {
            self.replayed_ops -= graph.ops.len();
            limit.widen();
        }
    }

    /// Drops what backward replayed and did not use.
    pub(super) fn end_backward(&mut self) {
        self.replayed_ops = 0;
        self.cache.lock().drop_replayed();
        if let (Some(mover), Some(limit)) = (&self.mover, &self.limit) {
            mover.end_backward(&self.cache, limit);
        }
    }
}
