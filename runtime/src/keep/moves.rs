//! The values of one cache that have a copy off the device, and so can be evicted without a replay.
//!
//! An eviction needs its memory at once, and a copy takes time. So a step that is short of memory copies
//! values *ahead* of their eviction, whenever the [`link`](super::link) would otherwise be idle, from the
//! greatest worth down. Such a value stays on the device, and is the first to be evicted, since that then
//! costs nothing. Backward fetches it a layer ahead of its use, as far as the memory allows.
//!
//! | Where a value is | How it got there | It is evicted |
//! | --- | --- | --- |
//! | Leaving | Its copy was started | Before any spare value, once the copy has ended |
//! | Away | It was evicted | |
//! | Ahead | Backward will soon need it | After all other optional values |
//! | In use | Backward has asked for it | Only if the device is full |
//!
//! A moved value can still be replayed. So it is simply forgotten if its fetch would take longer than its
//! replay, if that fetch fails, or if a value of more worth needs its room at the destination.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::destination::{Destination, Moved};
use super::link::Link;
use super::order::Worth;
use crate::base::size::size;
use crate::base::trace::trace;
use crate::graph::ValueId;
use crate::storage::account::Account;
use crate::storage::owned::OwnedStorage;

/// The worth of a value that the step cannot do without.
pub(super) const ESSENTIAL: Worth = Worth::MAX;
/// A value that is in use goes this often at most. Otherwise each of a hundred tiles might fetch their
/// common input anew.
const MOST_EVICTIONS_IN_USE: u8 = 2;
/// A value is copied ahead only if its replay takes at least this share of its copy's time. Over a fast
/// link, that leaves out the results of elementwise operators, which would mostly fill the host.
const LEAST_WORTH_SHARE: u64 = 8;
/// A value takes another's room at the destination only if it is worth this many times as much, so that
/// like values do not keep replacing each other.
const DISPLACING_FACTOR: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Leaving,
    Away,
    Ahead,
    InUse,
}

/// A value that a cache offers to move.
pub(super) struct Offer<'a> {
    pub(super) value: ValueId,
    pub(super) last_read: ValueId,
    pub(super) worth: Worth,
    pub(super) owned: &'a Arc<OwnedStorage>,
}

/// A value that is to be fetched, which must happen outside the cache's lock.
pub(super) struct Fetch {
    pub(super) owned: Arc<OwnedStorage>,
    pub(super) moved: Arc<dyn Moved>,
}

struct Entry {
    owned: Arc<OwnedStorage>,
    moved: Arc<dyn Moved>,
    last_read: ValueId,
    worth: Worth,
    stage: Stage,
    /// When its latest copy ends.
    copied_at: u64,
    evictions_in_use: u8,
    /// It was evicted while it waited for its use, so there is no room to fetch it ahead.
    was_taken_back: bool,
}

pub(super) struct Moves {
    pub(super) destination: Arc<dyn Destination>,
    pub(super) link: Link,
    account: Arc<Account>,
    entries: FxHashMap<ValueId, Entry>,
    /// The values in each stage, by their last reader. Backward comes to the first of them last.
    stages: [BTreeSet<(ValueId, ValueId)>; 4],
    stage_bytes: [usize; 4],
    by_worth: BTreeSet<(Worth, ValueId)>,
    /// The destination has had no room for a value of this worth.
    refused_worth: Option<Worth>,
    /// A limit has evicted a value of the kind that the destination takes.
    pub(super) is_pressed: bool,
}

impl Moves {
    pub(super) fn new(destination: Arc<dyn Destination>, account: Arc<Account>) -> Self {
        Self {
            destination,
            link: Link::default(),
            account,
            entries: FxHashMap::default(),
            stages: Default::default(),
            stage_bytes: [0; 4],
            by_worth: BTreeSet::new(),
            refused_worth: None,
            is_pressed: false,
        }
    }

    pub(super) fn contains(&self, value: ValueId) -> bool {
        self.entries.contains_key(&value)
    }

    /// The bytes on the device that backward has not asked for yet.
    pub(super) fn idle_bytes(&self) -> usize {
        self.stage_bytes[Stage::Leaving as usize] + self.stage_bytes[Stage::Ahead as usize]
    }

    pub(super) fn resident_bytes(&self) -> usize {
        self.idle_bytes() + self.stage_bytes[Stage::InUse as usize]
    }

    fn copy_time(&self, bytes: usize) -> u64 {
        time_of(self.destination.nanoseconds_per_mebibyte(), bytes)
    }

    /// Whether a value of this worth should be copied while the link has nothing else to do.
    pub(super) fn is_worth_a_hidden_copy(&self, worth: Worth) -> bool {
        let least = self.destination.nanoseconds_per_mebibyte() / LEAST_WORTH_SHARE;
        let is_wanted =
            worth == ESSENTIAL || (self.destination.takes_optional_values() && worth >= least);
        is_wanted && self.may_find_room(worth)
    }

    /// Whether a copy of this size ends within the time of one of forward's `layers`. The next layer needs
    /// the value's room, and would otherwise wait for the copy. Where only essential values move, that wait
    /// cannot be avoided, and an early start shortens it.
    pub(super) fn can_hide(&self, bytes: usize, layers: u64) -> bool {
        let layer_time = self.link.forward_time() / layers.max(1);
        self.copy_time(bytes) <= layer_time || !self.destination.takes_optional_values()
    }

    /// Whether to move a value although the operators have to wait for both of its copies.
    pub(super) fn is_worth_waiting_for(&self, worth: Worth, bytes: usize) -> bool {
        let waiting = self.link.backlog() + 2 * self.copy_time(bytes);
        time_of(worth, bytes) > waiting && self.may_find_room(worth)
    }

    fn may_find_room(&self, worth: Worth) -> bool {
        self.refused_worth
            .is_none_or(|refused| worth / DISPLACING_FACTOR > refused)
    }

    /// Starts a value's copy, and says whether there was room for it.
    pub(super) fn send(&mut self, offer: Offer<'_>) -> bool {
        let Offer {
            value,
            last_read,
            worth,
            owned,
        } = offer;
        let moved = loop {
            if let Some(moved) = self.destination.send(owned, &self.account) {
                break moved;
            }
            if !self.forget_least_worth(worth / DISPLACING_FACTOR) {
                self.refused_worth = Some(worth);
                return false;
            }
        };
        trace!("copy {value} ({}) off the device", size(owned.bytes));
        let copied_at = self.link.queue(self.copy_time(owned.bytes));
        let stage = Stage::Leaving;
        self.by_worth.insert((worth, value));
        self.insert(
            value,
            Entry {
                owned: owned.clone(),
                moved,
                last_read,
                worth,
                stage,
                copied_at,
                evictions_in_use: 0,
                was_taken_back: false,
            },
        );
        true
    }

    /// Frees room at the destination by forgetting a value of less than this worth, if there is one.
    pub(super) fn forget_least_worth(&mut self, below: Worth) -> bool {
        let Some(&(_, value)) = self.by_worth.first().filter(|(worth, _)| *worth < below) else {
            return false;
        };
        trace!("forget {value}, for lack of room off the device");
        self.remove(value);
        true
    }

    fn insert(&mut self, value: ValueId, entry: Entry) {
        self.stages[entry.stage as usize].insert((entry.last_read, value));
        self.stage_bytes[entry.stage as usize] += entry.owned.bytes;
        self.entries.insert(value, entry);
    }

    fn take(&mut self, value: ValueId) -> Option<Entry> {
        let entry = self.entries.remove(&value)?;
        self.stages[entry.stage as usize].remove(&(entry.last_read, value));
        self.stage_bytes[entry.stage as usize] -= entry.owned.bytes;
        Some(entry)
    }

    pub(super) fn remove(&mut self, value: ValueId) {
        if let Some(entry) = self.take(value) {
            self.by_worth.remove(&(entry.worth, value));
        }
    }

    /// Forgets the values from `first` on, which backward has passed.
    pub(super) fn remove_from(&mut self, first: ValueId) {
        let read_since = self
            .stages
            .iter()
            .flat_map(|stage| stage.range((first, first)..));
        for value in Vec::from_iter(
            read_since
                .map(|(_, value)| *value)
                .filter(|value| *value >= first),
        ) {
            self.remove(value);
        }
    }

    fn set_stage(&mut self, value: ValueId, stage: Stage) {
        if let Some(entry) = self.take(value) {
            self.insert(value, Entry { stage, ..entry });
        }
    }

    /// Evicts a value whose copy has ended, or ends so soon that waiting costs less than replaying as many
    /// bytes of this worth. Says whether there was one.
    pub(super) fn let_go_of_copied(&mut self, worth: Worth) -> bool {
        let now = self.link.now();
        self.let_go(Stage::Leaving, |entry| entry.copied_at <= now)
            || self.let_go(Stage::Leaving, |entry| {
                entry.copied_at.saturating_sub(now) < time_of(worth, entry.owned.bytes)
            })
    }

    /// Evicts any value that backward has not asked for yet, and says whether there was one.
    pub(super) fn let_go_of_idle(&mut self) -> bool {
        self.let_go(Stage::Leaving, |_| true) || self.let_go(Stage::Ahead, |_| true)
    }

    pub(super) fn let_go_of_used(&mut self) -> bool {
        self.let_go(Stage::InUse, |entry| {
            entry.evictions_in_use < MOST_EVICTIONS_IN_USE
        })
    }

    /// Evicts a value whose copy has just been started.
    pub(super) fn let_go_of(&mut self, value: ValueId) {
        if self
            .entries
            .get(&value)
            .is_some_and(|entry| entry.moved.let_go())
        {
            self.note_gone(value);
        }
    }

    fn let_go(&mut self, stage: Stage, may_go: impl Fn(&Entry) -> bool) -> bool {
        let mut values = self.stages[stage as usize].iter().map(|(_, value)| *value);
        let gone =
            values.find(|value| may_go(&self.entries[value]) && self.entries[value].moved.let_go());
        gone.inspect(|value| self.note_gone(*value)).is_some()
    }

    fn note_gone(&mut self, value: ValueId) {
        let Some(entry) = self.entries.get_mut(&value) else {
            return;
        };
        trace!(
            "evict {value} ({}), which has a copy",
            size(entry.owned.bytes)
        );
        entry.evictions_in_use += u8::from(entry.stage == Stage::InUse);
        entry.was_taken_back |= entry.stage != Stage::Leaving;
        self.link.wait_until(entry.copied_at);
        self.set_stage(value, Stage::Away);
    }

    /// The next value to fetch, of those that backward needs within this time. All that wait for their
    /// use may take `room` bytes.
    pub(super) fn next_to_fetch(&mut self, within: u64, room: usize) -> Option<Fetch> {
        // A value that has not left yet must now stay.
        while let Some(&(last_read, value)) = self.stages[Stage::Leaving as usize].last()
            && self.link.time_until(last_read) <= within
        {
            self.set_stage(value, Stage::Ahead);
        }
        loop {
            let &(last_read, value) = self.stages[Stage::Away as usize].last()?;
            let time_left = self.link.time_until(last_read);
            let bytes = self.entries[&value].owned.bytes;
            if time_left > within || self.entries[&value].was_taken_back {
                return None;
            }
            if self.is_better_replayed(value, time_left) {
                self.remove(value);
            } else if self.stage_bytes[Stage::Ahead as usize] + bytes > room {
                return None;
            } else {
                return self.begin_fetch(value, Stage::Ahead);
            }
        }
    }

    /// Backward needs a value now. There is nothing to fetch if it is better replayed.
    pub(super) fn use_now(&mut self, value: ValueId) -> Option<Fetch> {
        if self.entries.get(&value)?.stage == Stage::Away && self.is_better_replayed(value, 0) {
            self.remove(value);
            return None;
        }
        let fetch = self.begin_fetch(value, Stage::InUse);
        self.link.wait_until(self.entries[&value].copied_at);
        fetch
    }

    fn is_better_replayed(&self, value: ValueId, time_left: u64) -> bool {
        let Entry { owned, worth, .. } = &self.entries[&value];
        let waiting = (self.link.backlog() + self.copy_time(owned.bytes)).saturating_sub(time_left);
        let is_better = waiting > time_of(*worth, owned.bytes);
        if is_better {
            trace!("forget {value}, whose fetch would take longer than its replay");
        }
        is_better
    }

    fn begin_fetch(&mut self, value: ValueId, stage: Stage) -> Option<Fetch> {
        let mut entry = self.take(value)?;
        if entry.stage == Stage::Away {
            entry.copied_at = self.link.queue(self.copy_time(entry.owned.bytes));
        }
        let fetch = Fetch {
            owned: entry.owned.clone(),
            moved: entry.moved.clone(),
        };
        self.insert(value, Entry { stage, ..entry });
        Some(fetch)
    }
}

/// The nanoseconds for so many bytes, at so many for each mebibyte.
fn time_of(rate: Worth, bytes: usize) -> u64 {
    u64::try_from((u128::from(rate) * bytes as u128) >> 20).unwrap_or(u64::MAX)
}
