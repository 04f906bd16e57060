//! The order in which one cache's values are evicted. It knows their sizes, and has no tensors.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound::{Excluded, Unbounded};

use super::order::Worth;
use crate::base::work;
use crate::graph::ValueId;

/// Each eviction of a cut looks at all of them, so their number is bounded. This many are enough for
/// the square root of a quarter of a million segments.
const MOST_CUTS: usize = 512;

/// A point in forward where a cut was made, named by the first value after it.
pub(super) type Boundary = ValueId;

/// Why a value is in the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// The value only saves time. These go first, from the least worth up.
    Spare(Worth),
    /// Forward has not ranked the value yet, or backward has replayed it and will soon ask for it.
    Working,
    /// The replay of the segment that begins at this boundary starts from the value.
    Cut(Boundary),
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) class: Class,
    pub(super) bytes: usize,
    /// Where in forward the value was last read.
    pub(super) last_read: ValueId,
}

#[derive(Default)]
struct Cut {
    values: BTreeSet<ValueId>,
    bytes: usize,
}

/// Each value is in `entries`, and in the one collection of its class.
#[derive(Default)]
pub(super) struct Ranking {
    entries: BTreeMap<ValueId, Entry>,
    /// Of values with equal worth the oldest goes first, since backward frees the newest sooner.
    spare: BTreeSet<(Worth, ValueId)>,
    working: BTreeSet<ValueId>,
    working_bytes: usize,
    cuts: BTreeMap<Boundary, Cut>,
    cut_bytes: usize,
    /// Every boundary where forward cut, with the bytes that it had made by then. A boundary stays when its
    /// cut is evicted, so that replay can cut there again.
    boundaries: BTreeMap<Boundary, usize>,
    /// Those of the boundaries that lie inside a layer. Forward keeps no cut there.
    inner_boundaries: BTreeSet<Boundary>,
    /// Forward is in a layer, whose working values a run with every layer checkpointed would not hold.
    pub(super) is_in_a_layer: bool,
    /// A value has been evicted that such a run would hold, so a layer may not fit in one piece.
    has_lost_an_essential: bool,
}

impl Ranking {
    pub(super) fn add_boundary(&mut self, boundary: Boundary, bytes_made: usize) {
        self.boundaries.insert(boundary, bytes_made);
    }

    pub(super) fn add_inner_boundary(&mut self, boundary: Boundary, bytes_made: usize) {
        self.add_boundary(boundary, bytes_made);
        self.inner_boundaries.insert(boundary);
    }

    /// The cut that forward keeps a value for: the first that it crosses on its way to its last reader.
    pub(super) fn cut_in_forward(&self, value: ValueId, last_read: ValueId) -> Option<Boundary> {
        let mut crossed = self.boundaries_crossed(value, last_read);
        crossed.find(|boundary| !self.inner_boundaries.contains(boundary))
    }

    /// The same for replay, which also cuts inside a layer once memory has proved too short for one.
    pub(super) fn cut_in_replay(&self, value: ValueId, last_read: ValueId) -> Option<Boundary> {
        if self.has_lost_an_essential {
            self.boundaries_crossed(value, last_read).next()
        } else {
            self.cut_in_forward(value, last_read)
        }
    }

    fn boundaries_crossed(
        &self,
        value: ValueId,
        last_read: ValueId,
    ) -> impl Iterator<Item = Boundary> {
        let later = self.boundaries.range((Excluded(value), Unbounded));
        later
            .map(|(boundary, _)| *boundary)
            .take_while(move |boundary| *boundary <= last_read)
    }

    pub(super) fn bytes_made_before_last_boundary(&self) -> usize {
        self.boundaries
            .last_key_value()
            .map_or(0, |(_, bytes)| *bytes)
    }

    pub(super) fn cut_bytes(&self) -> usize {
        self.cut_bytes
    }

    pub(super) fn class(&self, value: ValueId) -> Option<Class> {
        self.entries.get(&value).map(|entry| entry.class)
    }

    /// Adds a value, or moves it to another class.
    pub(super) fn insert(&mut self, value: ValueId, entry: Entry) {
        if let Some(old) = self.entries.insert(value, entry) {
            self.leave_class(value, old);
        }
        match entry.class {
            Class::Spare(worth) => {
                self.spare.insert((worth, value));
            }
            Class::Working => {
                self.working.insert(value);
                self.working_bytes += entry.bytes;
            }
            Class::Cut(boundary) => {
                debug_assert!(self.boundaries.contains_key(&boundary) && value < boundary);
                let cut = self.cuts.entry(boundary).or_default();
                cut.values.insert(value);
                cut.bytes += entry.bytes;
                self.cut_bytes += entry.bytes;
            }
        }
    }

    pub(super) fn remove(&mut self, value: ValueId) {
        if let Some(entry) = self.entries.remove(&value) {
            self.leave_class(value, entry);
        }
    }

    fn leave_class(&mut self, value: ValueId, entry: Entry) {
        match entry.class {
            Class::Spare(worth) => {
                self.spare.remove(&(worth, value));
            }
            Class::Working => {
                self.working.remove(&value);
                self.working_bytes -= entry.bytes;
            }
            Class::Cut(boundary) => {
                self.cut_bytes -= entry.bytes;
                let cut = self.cuts.entry(boundary).or_default();
                cut.values.remove(&value);
                cut.bytes -= entry.bytes;
                if cut.values.is_empty() {
                    self.cuts.remove(&boundary);
                }
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn newest(&self) -> Option<ValueId> {
        self.entries.last_key_value().map(|(value, _)| *value)
    }

    /// The worth of the spare value that would go first, if there is one.
    pub(super) fn least_worth(&self) -> Option<Worth> {
        self.spare.first().map(|(worth, _)| *worth)
    }

    /// Picks the next optional value to evict, which the caller then removes. A working value that
    /// `is_in_use` is passed over, since evicting it would free nothing.
    pub(super) fn next_optional(&self, is_in_use: impl Fn(ValueId) -> bool) -> Option<ValueId> {
        if let Some((_, value)) = self.spare.first() {
            return Some(*value);
        }
        if !self.is_in_a_layer {
            return None;
        }
        self.working
            .iter()
            .copied()
            .find(|value| !is_in_use(*value))
    }

    /// Picks what to evict next, which the caller then removes. Returns nothing if all is gone.
    ///
    /// Once the optional values have gone, cuts and working values share the memory equally. That makes
    /// the most of it, as the square root rule of checkpointing does.
    pub(super) fn next_victims(
        &mut self,
        is_in_use: impl Fn(ValueId) -> bool,
    ) -> Option<Vec<ValueId>> {
        if let Some(value) = self.next_optional(&is_in_use) {
            return Some(vec![value]);
        }
        self.has_lost_an_essential = true;
        if self.working_bytes >= self.cut_bytes || self.cuts.len() < 2 {
            // The oldest is the one that backward comes to last.
            if let Some(value) = self.working.iter().find(|value| !is_in_use(**value)) {
                return Some(vec![*value]);
            }
        }
        self.give_up_a_cut()
    }

    pub(super) fn has_too_many_cuts(&self) -> bool {
        self.cuts.len() > MOST_CUTS
    }

    /// Joins two segments, and returns the values of the cut between them for the caller to remove.
    /// A value that is also read after the next cut moves to that one instead.
    pub(super) fn give_up_a_cut(&mut self) -> Option<Vec<ValueId>> {
        let boundary = self.least_useful_cut()?;
        let mut later_cuts = self.cuts.range((Excluded(boundary), Unbounded));
        let next_boundary = later_cuts.next().map(|(next, _)| *next);
        let mut victims = Vec::new();
        for value in self.cuts[&boundary].values.clone() {
            let entry = self.entries[&value];
            match next_boundary {
                Some(next) if entry.last_read >= next => {
                    let class = Class::Cut(next);
                    self.insert(value, Entry { class, ..entry });
                }
                _ => victims.push(value),
            }
        }
        Some(victims)
    }

    /// The cut whose loss leaves the shortest segment for the bytes that it frees. The newest cut is
    /// where the next replay starts, so it goes last.
    fn least_useful_cut(&self) -> Option<Boundary> {
        work::count(self.cuts.len());
        let (mut best, mut least_loss) = (*self.cuts.last_key_value()?.0, f64::MAX);
        let mut segment_start = 0;
        let next_boundaries = self.cuts.keys().skip(1);
        for ((boundary, cut), next_boundary) in self.cuts.iter().zip(next_boundaries) {
            let joined_bytes = self.boundaries[next_boundary] - segment_start;
            let loss = joined_bytes as f64 / cut.bytes.max(1) as f64;
            if loss < least_loss {
                (best, least_loss) = (*boundary, loss);
            }
            segment_start = self.boundaries[boundary];
        }
        Some(best)
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Spare(worth) => write!(f, "spare, worth {worth} ns/MiB"),
            Self::Working => write!(f, "working"),
            Self::Cut(boundary) => write!(f, "part of the cut before {boundary}"),
        }
    }
}
