//! The values that a tape keeps, on their device or as a copy elsewhere.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tch_checkpoint_bridge::Storage;

use super::moves::{ESSENTIAL, Moves, Offer};
use super::order::Worth;
use super::ranking::{Class, Entry, Ranking};
use super::window::{Ending, Segment};
use crate::base::lock::{CACHE, Lock};
use crate::base::size::size;
use crate::base::trace::trace;
use crate::graph::{Graph, SpanId, ValueId};
use crate::storage::owned::OwnedStorage;

/// A cache has a lock of its own, because any allocation may evict from it.
pub(super) type SharedCache = Arc<Lock<Cache, CACHE>>;

/// Who made a kept value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Maker {
    /// The user's code may still write to the storage. So the cache only keeps it alive, and the
    /// replayer finds it through the value's version.
    Forward,
    Replay,
}

struct Kept {
    owned: Arc<OwnedStorage>,
    maker: Maker,
    last_read: ValueId,
    /// The replay time for each mebibyte that moving it would save. It is `None` if the value may not move.
    worth_of_move: Option<Worth>,
}

/// The values that one tape keeps under one limit.
#[derive(Default)]
pub(super) struct Cache {
    /// It ranks exactly the values in `kept`.
    ranking: Ranking,
    kept: FxHashMap<ValueId, Kept>,
    bytes: usize,
    replayed_bytes: usize,
    /// The values that have left `kept` for a copy off the device, if the cache has a place for those.
    moves: Option<Moves>,
    /// The ranked values that may be moved. Of those with equal worth, the oldest comes last.
    movable: BTreeSet<(Worth, Reverse<ValueId>)>,
    /// The regions whose options let nothing move.
    pub(super) staying_regions: FxHashSet<SpanId>,
}

impl Cache {
    pub(super) fn ranking(&self) -> &Ranking {
        &self.ranking
    }

    pub(super) fn set_in_a_layer(&mut self, is_in_a_layer: bool) {
        self.ranking.is_in_a_layer = is_in_a_layer;
    }

    pub(super) fn contains(&self, value: ValueId) -> bool {
        self.kept.contains_key(&value)
            || self
                .moves
                .as_ref()
                .is_some_and(|moves| moves.contains(value))
    }

    /// What it has on its device.
    pub(super) fn bytes(&self) -> usize {
        self.bytes + self.moves.as_ref().map_or(0, Moves::resident_bytes)
    }

    /// The part of that which only waits for backward.
    pub(super) fn idle_bytes(&self) -> usize {
        self.bytes - self.replayed_bytes + self.moves.as_ref().map_or(0, Moves::idle_bytes)
    }

    /// The size of the values that replay has put here.
    pub(super) fn replayed_bytes(&self) -> usize {
        self.replayed_bytes
    }

    pub(super) fn insert(
        &mut self,
        graph: &Graph,
        value: ValueId,
        class: Class,
        owned: Arc<OwnedStorage>,
        maker: Maker,
    ) {
        self.bytes += owned.bytes;
        if maker == Maker::Replay {
            self.replayed_bytes += owned.bytes;
        }
        let kept = Kept {
            owned,
            maker,
            last_read: value,
            worth_of_move: None,
        };
        if let Some(old) = self.kept.insert(value, kept) {
            self.uncount(value, &old);
        }
        // Replay may make a value again beside another, and the copy is then of no further use.
        self.with_moves(|moves| moves.remove(value));
        self.rank(graph, value, class);
    }

    pub(super) fn remove(&mut self, value: ValueId) {
        self.with_moves(|moves| moves.remove(value));
        self.remove_kept(value);
    }

    fn remove_kept(&mut self, value: ValueId) {
        if let Some(kept) = self.kept.remove(&value) {
            self.uncount(value, &kept);
            self.ranking.remove(value);
        }
        debug_assert_eq!(self.ranking.len(), self.kept.len());
    }

    fn uncount(&mut self, value: ValueId, kept: &Kept) {
        if let Some(worth) = kept.worth_of_move {
            self.movable.remove(&(worth, Reverse(value)));
        }
        self.bytes -= kept.owned.bytes;
        if kept.maker == Maker::Replay {
            self.replayed_bytes -= kept.owned.bytes;
        }
    }

    /// Moves a value to another class, unless it has been evicted.
    pub(super) fn rank(&mut self, graph: &Graph, value: ValueId, class: Class) {
        if !self.kept.contains_key(&value) {
            return;
        }
        let (bytes, last_read) = (graph.values[value].bytes, graph.values[value].last_read);
        if class != Class::Working && self.ranking.class(value) != Some(class) {
            trace!("keep {value} ({}) as {class}", size(bytes));
        }
        let entry = Entry {
            class,
            bytes,
            last_read,
        };
        self.ranking.insert(value, entry);
        self.rank_for_moving(graph, value, class);
    }

    /// Each of a segment's working values becomes part of its cut, becomes spare, or leaves.
    pub(super) fn rank_segment(&mut self, graph: &Graph, segment: Segment) {
        match segment.ending {
            Ending::Cut(cut) => {
                self.ranking.add_boundary(segment.end, segment.bytes_made);
                for value in cut {
                    self.rank(graph, value, Class::Cut(segment.end));
                }
            }
            Ending::InnerBoundary => self
                .ranking
                .add_inner_boundary(segment.end, segment.bytes_made),
            Ending::Nothing => {}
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
            let victims = self.ranking.give_up_a_cut();
            self.evict_all(victims.unwrap_or_default(), false);
        }
    }

    /// The value, if replay has made it and it is still here.
    pub(super) fn replayed(&self, value: ValueId) -> Option<Storage> {
        match self.kept.get(&value) {
            // Nothing but this cache knows of the handle, so the bytes are on their device.
            Some(kept) if kept.maker == Maker::Replay => kept.owned.get().ok(),
            _ => None,
        }
    }

    /// Drops the values from `first` on, which backward has passed.
    pub(super) fn drop_from(&mut self, first: ValueId) {
        while let Some(newest) = self.ranking.newest()
            && newest >= first
        {
            self.remove(newest);
        }
        self.with_moves(|moves| moves.remove_from(first));
    }

    pub(super) fn drop_replayed(&mut self) {
        if self.replayed_bytes == 0 {
            return;
        }
        let replayed = self
            .kept
            .iter()
            .filter(|(_, kept)| kept.maker == Maker::Replay);
        for value in Vec::from_iter(replayed.map(|(value, _)| *value)) {
            self.remove(value);
        }
    }

    /// Lets go of the spare value of least worth, and says whether there was one.
    pub(super) fn evict_spare(&mut self) -> bool {
        self.ranking.least_worth().is_some() && self.evict_optional()
    }

    pub(super) fn evict_optional(&mut self) -> bool {
        let is_in_use = |value| self.kept[&value].owned.has_other_owners();
        let Some(victim) = self.ranking.next_optional(is_in_use) else {
            return false;
        };
        self.evict_all(vec![victim], false);
        true
    }

    /// Lets go of what it needs least, and says whether there was anything.
    pub(super) fn evict(&mut self) -> bool {
        let is_in_use = |value| self.kept[&value].owned.has_other_owners();
        let Some(victims) = self.ranking.next_victims(is_in_use) else {
            return false;
        };
        self.evict_all(victims, true);
        true
    }

    /// Drops each of the values, or moves it if that takes less time than its replay.
    fn evict_all(&mut self, victims: Vec<ValueId>, are_essential: bool) {
        for value in victims {
            let Kept {
                owned,
                worth_of_move,
                ..
            } = &self.kept[&value];
            let bytes = owned.bytes;
            let is_worth_moving =
                self.moves
                    .as_ref()
                    .zip(*worth_of_move)
                    .is_some_and(|(moves, worth)| {
                        (are_essential || moves.destination.takes_optional_values())
                            && moves.is_worth_waiting_for(worth, bytes)
                    });
            if !(is_worth_moving && self.move_now(value)) {
                trace!("evict {value} ({})", size(bytes));
                self.remove(value);
            }
        }
    }
}

/// The values' way off the device. [`moves`](super::moves) explains it.
impl Cache {
    pub(super) fn allow_moves(&mut self, moves: Moves) {
        self.moves = Some(moves);
    }

    pub(super) fn with_moves<T>(&mut self, action: impl FnOnce(&mut Moves) -> T) -> Option<T> {
        self.moves.as_mut().map(action)
    }

    /// A limit is about to evict an essential value, or an optional one.
    pub(super) fn note_pressure(&mut self, is_essential: bool) -> &mut Self {
        if let Some(moves) = &mut self.moves {
            moves.is_pressed |= is_essential || moves.destination.takes_optional_values();
        }
        self
    }

    pub(super) fn is_pressed(&self) -> bool {
        self.moves.as_ref().is_some_and(|moves| moves.is_pressed)
    }

    fn rank_for_moving(&mut self, graph: &Graph, value: ValueId, class: Class) {
        let (Some(moves), Some(kept)) = (&self.moves, self.kept.get_mut(&value)) else {
            return;
        };
        let made = &graph.values[value];
        if made.bytes < moves.destination.smallest_bytes()
            || self.staying_regions.contains(&made.span)
        {
            return;
        }
        let worth = match class {
            Class::Cut(_) => ESSENTIAL,
            Class::Spare(worth) => worth,
            // Nothing is known yet of what else its replay would take.
            Class::Working => {
                let nanoseconds = made.producer.map_or(0, |op| graph.ops[op].nanoseconds);
                nanoseconds.saturating_mul(1 << 20) / made.bytes as u64
            }
        };
        kept.last_read = made.last_read;
        if let Some(old) = kept.worth_of_move.replace(worth) {
            self.movable.remove(&(old, Reverse(value)));
        }
        if class != Class::Working {
            self.movable.insert((worth, Reverse(value)));
        }
    }

    /// The ranked value of greatest worth whose move would free its memory.
    fn best_to_move(&self) -> Option<(Worth, ValueId)> {
        let mut movable = self
            .movable
            .iter()
            .rev()
            .map(|(worth, value)| (*worth, value.0));
        movable.find(|(_, value)| is_only_kept(&self.kept[value].owned))
    }

    /// Starts copying the best values, for as long as the link has time for them. `layers` is how many
    /// layers forward has run so far.
    pub(super) fn copy_ahead(&mut self, layers: u64) {
        while let Some(moves) = self.moves.as_ref().filter(|moves| moves.link.wants_work())
            && let Some((worth, value)) = self.best_to_move()
            && moves.is_worth_a_hidden_copy(worth)
            && moves.can_hide(self.kept[&value].owned.bytes, layers)
            && self.start_copy(value)
        {}
    }

    /// Moves the cut that backward needs last, and says whether there was one that could be.
    pub(super) fn move_a_cut(&mut self) -> bool {
        match (&self.moves, self.best_to_move()) {
            (Some(moves), Some((ESSENTIAL, value))) => {
                moves.is_worth_a_hidden_copy(ESSENTIAL) && self.move_now(value)
            }
            _ => false,
        }
    }

    fn move_now(&mut self, value: ValueId) -> bool {
        let has_started = self.start_copy(value);
        self.with_moves(|moves| moves.let_go_of(value));
        has_started
    }

    fn start_copy(&mut self, value: ValueId) -> bool {
        let Kept {
            owned,
            last_read,
            worth_of_move,
            ..
        } = &self.kept[&value];
        let (Some(moves), Some(worth)) = (&mut self.moves, *worth_of_move) else {
            return false;
        };
        let has_started = is_only_kept(owned)
            && moves.send(Offer {
                value,
                last_read: *last_read,
                worth,
                owned,
            });
        if has_started {
            self.remove_kept(value);
        }
        has_started
    }
}

/// Whether nothing but one cache has the storage. Then nothing can write to it any more.
fn is_only_kept(owned: &Arc<OwnedStorage>) -> bool {
    Arc::strong_count(owned) == 1 && !owned.has_other_owners()
}
