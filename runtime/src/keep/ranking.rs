//! The order in which kept values are evicted.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use crate::base::work;
use crate::graph::ValueId;

/// Each eviction of a cut looks at them all.
const MOST_CUTS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// It only saves time, this much for a mebibyte. These go first.
    Spare(u64),
    /// Forward has yet to choose a cut after it, or backward has replayed it and will soon ask.
    Working,
    /// Replay starts from it. It belongs to the cut before this value.
    Cut(ValueId),
}

#[derive(Clone, Copy)]
struct Entry {
    bytes: usize,
    class: Class,
    last_read: ValueId,
}

#[derive(Default)]
struct Cut {
    values: BTreeSet<ValueId>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Ranking {
    entries: BTreeMap<ValueId, Entry>,
    spare: BTreeSet<(u64, ValueId)>,
    working: BTreeSet<ValueId>,
    working_bytes: usize,
    cuts: BTreeMap<ValueId, Cut>,
    cut_bytes: usize,
    /// Every place where forward cut, with the bytes made before it. Replay cuts there again.
    places: BTreeMap<ValueId, usize>,
}

impl Ranking {
    pub(crate) fn add_place(&mut self, place: ValueId, made: usize) {
        self.places.insert(place, made);
    }

    /// The first place that a value crosses on its way to its last reader.
    pub(crate) fn crossed(&self, value: ValueId, last_read: ValueId) -> Option<ValueId> {
        let (place, _) = self.places.range((Excluded(value), Unbounded)).next()?;
        Some(*place).filter(|place| *place <= last_read)
    }

    pub(crate) fn made_before_last_place(&self) -> usize {
        self.places.last_key_value().map_or(0, |(_, made)| *made)
    }

    pub(crate) fn cut_bytes(&self) -> usize {
        self.cut_bytes
    }

    pub(crate) fn class(&self, value: ValueId) -> Option<Class> {
        self.entries.get(&value).map(|entry| entry.class)
    }

    pub(crate) fn insert(
        &mut self,
        value: ValueId,
        bytes: usize,
        class: Class,
        last_read: ValueId,
    ) {
        self.remove(value);
        match class {
            Class::Spare(worth) => drop(self.spare.insert((worth, value))),
            Class::Working => {
                self.working.insert(value);
                self.working_bytes += bytes;
            }
            Class::Cut(place) => {
                let cut = self.cuts.entry(place).or_default();
                cut.values.insert(value);
                cut.bytes += bytes;
                self.cut_bytes += bytes;
            }
        }
        let entry = Entry {
            bytes,
            class,
            last_read,
        };
        self.entries.insert(value, entry);
    }

    pub(crate) fn remove(&mut self, value: ValueId) {
        let Some(Entry { bytes, class, .. }) = self.entries.remove(&value) else {
            return;
        };
        match class {
            Class::Spare(worth) => drop(self.spare.remove(&(worth, value))),
            Class::Working => {
                self.working.remove(&value);
                self.working_bytes -= bytes;
            }
            Class::Cut(place) => {
                self.cut_bytes -= bytes;
                let cut = self.cuts.entry(place).or_default();
                cut.values.remove(&value);
                cut.bytes -= bytes;
                if cut.values.is_empty() {
                    self.cuts.remove(&place);
                }
            }
        }
    }

    /// The values from `first` on, which backward has passed.
    pub(crate) fn from(&self, first: ValueId) -> Vec<ValueId> {
        self.entries
            .range(first..)
            .map(|(value, _)| *value)
            .collect()
    }

    /// Whether there is one of the first kind to go.
    pub(crate) fn has_spare(&self) -> bool {
        !self.spare.is_empty()
    }

    /// Picks what to evict next, which the caller removes. Cuts and working values share the memory
    /// equally, which makes the most of it. Evicting a value that `is_in_use` would free nothing.
    pub(crate) fn victims(&mut self, is_in_use: impl Fn(ValueId) -> bool) -> Option<Vec<ValueId>> {
        if let Some((_, value)) = self.spare.first() {
            return Some(vec![*value]);
        }
        // Backward comes last to the oldest.
        let working = self
            .working
            .iter()
            .find(|value| !is_in_use(**value))
            .copied();
        match working {
            Some(value) if self.working_bytes >= self.cut_bytes || self.cuts.len() < 2 => {
                Some(vec![value])
            }
            _ => self.thin(),
        }
    }

    pub(crate) fn has_too_many_cuts(&self) -> bool {
        self.cuts.len() > MOST_CUTS
    }

    /// Gives up the cut whose loss makes the shortest segment for the bytes that it frees.
    pub(crate) fn thin(&mut self) -> Option<Vec<ValueId>> {
        work::count(self.cuts.len());
        let made = Vec::from_iter(self.cuts.keys().map(|place| self.places[place]));
        let loss = |(index, (_, cut)): &(usize, (&ValueId, &Cut))| {
            let before = index.checked_sub(1).map_or(0, |before| made[before]);
            // The newest is where the next replay starts.
            (made.get(index + 1)).map_or(f64::MAX, |after| {
                (after - before) as f64 / cut.bytes.max(1) as f64
            })
        };
        let cuts = self.cuts.iter().enumerate();
        let (_, (&place, cut)) = cuts.min_by(|one, other| loss(one).total_cmp(&loss(other)))?;
        let next = self.cuts.range((Excluded(place), Unbounded)).next();
        let (next, mut victims) = (next.map(|(next, _)| *next), Vec::new());
        for value in cut.values.clone() {
            let entry = self.entries[&value];
            match next.filter(|next| entry.last_read >= *next) {
                Some(next) => self.insert(value, entry.bytes, Class::Cut(next), entry.last_read),
                None => victims.push(value),
            }
        }
        Some(victims)
    }
}
