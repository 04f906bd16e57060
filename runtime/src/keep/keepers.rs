//! Keeps values in a cache and cuts the tape, under `peak` and in a region that is most of a step.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tch_checkpoint_bridge::{Call, Device, Storage};
use tch_checkpoint_policy::Peak;

use super::tape::{Region, Source, Tape};
use crate::base::site::Warning;
use crate::graph::{Fate, OpId, SavedId, ValueId};
use crate::plan::peak::{Class, Window};
use crate::storage::bound::{BoundInUse, new_cache};
use crate::storage::tracked::StorageVersion;
use crate::storage::cache::{Cache, Maker};
use crate::storage::account::Column;
use crate::storage::owned::OwnedStorage;

/// A segment makes this share of the bound. Eviction joins segments, but cannot split one.
const SEGMENTS_IN_A_BOUND: usize = 12;
/// A region with no option is cut only once it has saved this much, and no finer than this.
const LARGE_BYTES: usize = 8 << 20;
/// With no bound to evict it, a cut must be this much smaller than its segment.
const NARROWNESS: usize = 4;
/// After this many times its operators, a tape's replay takes more memory.
const MOST_REPLAYS: usize = 4;

const SAVED_BY_A_NODE: usize = 8;

/// A tape's cuts and kept values on one device.
pub(crate) struct Cutter {
    device: Device,
    peak: Option<Peak>,
    pub(crate) cache: Arc<Mutex<Cache>>,
    bound: Option<BoundInUse>,
    window: Window,
    ops_replayed: usize,
}

impl Region {
    /// Whether it has no option, and one replay of it would peak like the plain run.
    fn is_most_of_a_step(&self) -> bool {
        let saved = self.account.bytes.of(Column::Saved);
        self.may_be_cut
            && saved >= LARGE_BYTES
            && 2 * saved > self.account.ledger.bytes.of(Column::Saved)
            && !self.account.site().is_a_small_part.load(Ordering::Relaxed)
    }
}

impl Tape {
    /// The innermost region is about to run an operator on `device`.
    pub(super) fn see_device(&mut self, device: Device, call: &Call<'_>) {
        let region = self.region();
        if region.device.replace(device) != Some(device) {
            let operands = call.operands().filter_map(|(_, tensor)| tensor.dense());
            let inputs = operands.filter(|it| it.has_history() && it.device() == device);
            let inputs = inputs
                .map(|input| input.storage().bytes())
                .max()
                .unwrap_or(0);
            // A device that keeps no figures has no peak in the report.
            region
                .account
                .ledger
                .usage
                .lock()
                .gauge(device, inputs)
                .ok();
            // A bound holds from the first operator on.
            self.cutter(device);
        }
    }

    /// The cutter for the innermost region's operators on `device`, if it is to be cut.
    pub(super) fn cutter(&mut self, device: Device) -> Option<usize> {
        let region = self.open.last()?;
        if region.policy.peak.is_none() && !region.is_most_of_a_step() {
            return None;
        }
        self.regions.get_mut(&region.span)?.is_cut = true;
        let is_its = |it: &Cutter| it.device == device && it.peak == region.policy.peak;
        self.cutters.iter().position(is_its).or_else(|| {
            let (ledger, site) = (&region.account.ledger, region.account.site());
            let bound =
                (region.policy.peak).map(|peak| ledger.usage.lock().bound(device, peak, site));
            let bound = bound.transpose().unwrap_or_else(|error| {
                let warning = format!("`peak` at {} bounds nothing, as {error}", site.place);
                ledger.warn(site, Warning::PeakUnknown, warning);
                None
            });
            self.cutters.push(Cutter {
                device,
                peak: region.policy.peak,
                cache: bound
                    .as_ref()
                    .map_or_else(Arc::default, |_| new_cache(device)),
                bound: bound.map(BoundInUse::new),
                window: Window::default(),
                ops_replayed: 0,
            });
            Some(self.cutters.len() - 1)
        })
    }

    /// Keeps an operator's outputs, and those of its operands that it reads across a cut.
    pub(super) fn add_to_window(&mut self, cutter: usize, op: OpId, bytes: usize) {
        let account = self.region().account.clone();
        let (graph, cutter) = (&self.graph, &mut self.cutters[cutter]);
        let stored = |value: ValueId| {
            let moment = self.sources[value].moment()?;
            let storage = moment.storage().filter(|it| it.device() == cutter.device)?;
            Some((
                moment.buffer.own(&storage, &account, Column::Kept),
                Maker::Forward,
            ))
        };
        for value in graph
            .operands_of(op)
            .iter()
            .copied()
            .chain(graph.outputs_of(op))
        {
            let Some(stored) = stored(value) else {
                continue;
            };
            let cache = &mut *cutter.cache.lock();
            let crossed = cache.ranking.crossed(value, graph.values[value].last_read);
            let class = match (cache.ranking.class(value), crossed) {
                (Some(Class::Cut(place)), _) | (_, Some(place)) => Class::Cut(place),
                (Some(Class::Working), None) => Class::Working,
                (known, None) => {
                    if graph.values[value].producer != Some(op)
                        && cutter.window.starts_after(graph, value)
                    {
                        cutter.window.add_stray(value);
                    }
                    known.unwrap_or(Class::Working)
                }
            };
            cache.insert(graph, value, class, stored);
        }
        cutter.window.push(op, bytes);
    }

    /// Makes a cut wherever a window is full. All that the last operator saves is known by now.
    pub(super) fn cut(&mut self) {
        let needed_outside = self
            .region()
            .account
            .site()
            .needed_outside
            .load(Ordering::Relaxed);
        for cutter in &mut self.cutters {
            // Values that were kept only to be evicted would split the loss head's large blocks.
            cutter
                .bound
                .iter()
                .for_each(|bound| bound.leave_room(needed_outside));
            let bytes = match &cutter.bound {
                Some(bound) => bound.room() / SEGMENTS_IN_A_BOUND,
                None => LARGE_BYTES.max(cutter.cache.lock().ranking.cut_bytes()),
            };
            if !cutter.window.is_full(bytes) {
                continue;
            }
            let is_alive = |value: ValueId| {
                let moment = self.sources[value].moment().filter(|it| it.is_current());
                moment.is_some_and(|it| match it.buffer.stored() {
                    Some(stored) => stored.is_shared(),
                    None => it.storage().is_some(),
                })
            };
            let is_kept = |value| cutter.cache.lock().contains(value);
            let mut segment = cutter.window.cut(&self.graph, is_kept, is_alive);
            let cache = &mut *cutter.cache.lock();
            if cutter.bound.is_none() {
                let cut = segment.cut.iter().flatten();
                let width: usize = cut.map(|value| self.graph.values[*value].bytes).sum();
                let length = segment.end.1 - cache.ranking.made_before_last_place();
                segment
                    .cut
                    .take_if(|_| length < bytes / 2 || NARROWNESS * width > length);
                segment.spare.clear();
            }
            cache.settle(&self.graph, segment);
        }
    }

    /// Nothing later will be replayed from what the windows have.
    pub(super) fn finish_windows(&mut self) {
        for cutter in &mut self.cutters {
            let cache = &mut *cutter.cache.lock();
            let mut segment = (cutter.window).finish(&self.graph, |value| cache.contains(value));
            segment.spare.retain(|_| cutter.bound.is_some());
            cache.settle(&self.graph, segment);
        }
    }

    /// Replay has made a value. It is kept if it crosses a cut, or `has_other_uses`.
    pub(crate) fn keep_replayed(&self, value: ValueId, storage: &Storage, has_other_uses: bool) {
        let known = &self.graph.values[value];
        let cutter = self.cutters.iter().find(|it| it.device == storage.device());
        let is_keepable = known.fate != Fate::Overwritten && self.graph.is_needed(value);
        if let Some(cutter) = cutter.filter(|_| is_keepable) {
            let cache = &mut *cutter.cache.lock();
            let crossed = cache
                .ranking
                .crossed(value, known.last_read)
                .map(Class::Cut);
            if let Some(class) = crossed.or(has_other_uses.then_some(Class::Working)) {
                let stored = (OwnedStorage::new(storage.clone()), Maker::Replay);
                cache.insert(&self.graph, value, class, stored);
            }
        }
    }

    /// Gives up on a bound so tight that replay would take a time in the square of the length.
    pub(crate) fn count_replayed(&mut self, ops: usize) {
        for cutter in &mut self.cutters {
            cutter.ops_replayed += ops;
            if let Some(bound) = &cutter.bound
                && cutter.ops_replayed > MOST_REPLAYS * self.graph.ops.len()
            {
                cutter.ops_replayed -= self.graph.ops.len();
                bound.widen();
            }
        }
    }

    /// The value, if backward has replayed it and it is still kept.
    pub(crate) fn replayed(cutters: &[Cutter], value: ValueId) -> Option<Storage> {
        (cutters.iter()).find_map(|cutter| cutter.cache.lock().replayed(value))
    }

    /// Backward has come to this saved tensor, and so needs no value that was made after it.
    pub(crate) fn pass(&mut self, saved: SavedId) {
        let value = self.graph.saved[saved].map_or(ValueId::new(0), |value| value + 1);
        let first = self.graph.made_after[saved].max(value);
        // One node's saved tensors are asked for in any order.
        let first = self
            .graph
            .made_after
            .get(saved + SAVED_BY_A_NODE)
            .map(|it| first.max(*it));
        if let Some(first) = first.filter(|_| !self.is_recording()) {
            (self.cutters.iter()).for_each(|cutter| cutter.cache.lock().pass(first));
        }
    }

    /// Drops what backward replayed and did not use.
    pub(crate) fn end_replay(&mut self) {
        for cutter in &mut self.cutters {
            cutter.ops_replayed = 0;
            cutter.cache.lock().drop_replayed();
        }
    }
}

impl Source {
    fn moment(&self) -> Option<&StorageVersion> {
        match self {
            Self::Replay(replayable) => replayable.moment.as_ref(),
            _ => None,
        }
    }
}
