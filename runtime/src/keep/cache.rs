//! The values that one tape keeps on one device, until memory runs short.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tch_checkpoint_bridge::Storage;

use super::stored::OwnedStorage;
use crate::graph::{Graph, ValueId};
use crate::plan::peak::{Class, Ranking, Segment};

/// Who made a kept value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Maker {
    /// The user's code may still write to it, so it is found through its moment.
    Forward,
    Replay,
}

/// An allocation may lock it, so nothing is allocated while it is locked.
#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) ranking: Ranking,
    stored: FxHashMap<ValueId, (Arc<OwnedStorage>, Maker)>,
    pub(super) bytes: usize,
    pub(crate) replayed_bytes: usize,
}

impl Cache {
    pub(crate) fn insert(
        &mut self,
        graph: &Graph,
        value: ValueId,
        class: Class,
        stored: (Arc<OwnedStorage>, Maker),
    ) {
        self.remove(value);
        self.bytes += stored.0.bytes;
        if stored.1 == Maker::Replay {
            self.replayed_bytes += stored.0.bytes;
        }
        self.stored.insert(value, stored);
        self.rank(graph, value, class);
    }

    pub(crate) fn remove(&mut self, value: ValueId) {
        self.ranking.remove(value);
        if let Some((stored, maker)) = self.stored.remove(&value) {
            self.bytes -= stored.bytes;
            if maker == Maker::Replay {
                self.replayed_bytes -= stored.bytes;
            }
        }
    }

    pub(crate) fn contains(&self, value: ValueId) -> bool {
        self.stored.contains_key(&value)
    }

    pub(crate) fn replayed(&self, value: ValueId) -> Option<Storage> {
        let (stored, maker) = self.stored.get(&value)?;
        (*maker == Maker::Replay).then(|| stored.get().ok())?
    }

    /// Moves a segment's values from the working ones to its cut, to the spare ones, or out.
    pub(crate) fn settle(&mut self, graph: &Graph, segment: Segment) {
        let (place, made) = segment.end;
        if segment.cut.is_some() {
            self.ranking.add_place(place, made);
        }
        for value in segment.cut.into_iter().flatten() {
            self.rank(graph, value, Class::Cut(place));
        }
        for (value, worth) in segment.spare {
            self.rank(graph, value, Class::Spare(worth));
        }
        for value in segment.values {
            if self.ranking.class(value) == Some(Class::Working) {
                self.remove(value);
            }
        }
        if self.ranking.has_too_many_cuts() {
            (self.ranking.thin().into_iter().flatten()).for_each(|value| self.remove(value));
        }
    }

    /// Backward has passed the values from `first` on.
    pub(crate) fn pass(&mut self, first: ValueId) {
        (self.ranking.from(first).into_iter()).for_each(|value| self.remove(value));
    }

    pub(crate) fn drop_replayed(&mut self) {
        if self.replayed_bytes > 0 {
            let replayed = self
                .stored
                .iter()
                .filter(|(_, (_, maker))| *maker == Maker::Replay);
            let replayed = Vec::from_iter(replayed.map(|(value, _)| *value));
            replayed.into_iter().for_each(|value| self.remove(value));
        }
    }

    /// Lets go of what it needs least, and says whether there was anything.
    pub(super) fn evict(&mut self) -> bool {
        let victims = self
            .ranking
            .victims(|value| self.stored[&value].0.is_in_use());
        victims
            .map(|victims| victims.into_iter().for_each(|value| self.remove(value)))
            .is_some()
    }

    fn rank(&mut self, graph: &Graph, value: ValueId, class: Class) {
        if self.contains(value) {
            let known = &graph.values[value];
            (self.ranking).insert(value, known.bytes, class, known.last_read);
        }
    }
}
