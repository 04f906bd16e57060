//! When each of a graph's storages leaves its device, and when it is fetched again.
//!
//! A storage moves only once the runtime is its sole owner. Before that, moving it would free
//! nothing, and after that nothing can write to it. So parameters stay, frozen or not.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use tch_checkpoint_policy::Offload;

use super::bound::{make_room_to_fetch, note_prefetched};
use super::ledger::{Account, Column};
use super::place::Route;
use super::stored::OwnedStorage;
use crate::base::site::{SiteId, Warning};
use crate::base::waiting::Waiting;
use crate::base::work;
use crate::graph::SavedId;

/// Below this, a copy costs more than its bytes are worth.
const SMALLEST_BYTES: usize = 16 << 10;
/// A region that sends more than this many of the largest storage is not taken for one layer.
const STORAGES_IN_A_LAYER: usize = 8;
const MOST_UNCERTAIN: usize = 32;
const LOOK_AHEAD: usize = 128;

#[derive(Default)]
pub(crate) struct Traffic {
    /// Operands, of which most regions turn out to need only some.
    uncertain: Vec<Entry>,
    activations: Waiting<Entry>,
    /// Mostly the model's own, for which the wait never ends.
    others: Waiting<Entry>,
    departures: Departures,
    /// Each storage that may leave, after the last saved tensor that has no need of it.
    uses: Vec<(SavedId, Weak<OwnedStorage>)>,
    /// How many of those were still ahead at the last prefetch, and what that fetched.
    fetched: (usize, Vec<Weak<OwnedStorage>>),
}

/// A storage that has other owners still.
struct Entry {
    stored: Weak<OwnedStorage>,
    account: Arc<Account>,
    route: Option<Route>,
}

#[derive(Default)]
struct Departures {
    /// Oldest first, the storages whose copy may be under way.
    in_flight: VecDeque<(Weak<OwnedStorage>, usize, Arc<Account>)>,
    bytes_in_flight: usize,
    /// Each site's latest turn, and the bytes that it sent.
    turns: FxHashMap<SiteId, (usize, usize)>,
    largest_storage: usize,
    largest_turn: usize,
}

/// Whether backward is sure to want a storage.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Certain,
    Uncertain,
}

impl Traffic {
    /// Lists a storage that a region holds, to charge it and move it once its other owners go.
    pub(crate) fn add(
        &mut self,
        stored: &Arc<OwnedStorage>,
        (account, place): (&Arc<Account>, Option<Offload>),
        position: SavedId,
        need: Need,
    ) {
        let route = place.and_then(|place| route(stored, account, place));
        if route.is_some() {
            self.uses.push((position, Arc::downgrade(stored)));
        }
        let entry = Entry {
            stored: Arc::downgrade(stored),
            account: account.clone(),
            route,
        };
        match (stored.is_charged(), route, need) {
            (false, ..) => self.others.push(entry),
            (true, Some(_), Need::Certain) => self.activations.push(entry),
            (true, Some(_), Need::Uncertain) => self.uncertain.push(entry),
            (true, None, _) => {}
        }
    }

    /// Starts moving the activations whose other owners have gone.
    pub(crate) fn poll(&mut self) {
        if self.uncertain.len() > MOST_UNCERTAIN {
            self.activations.push(self.uncertain.remove(0));
        }
        self.activations.poll(|entry| self.departures.start(entry));
    }

    pub(crate) fn begin_region(&mut self) {
        self.poll();
        self.others.poll(|entry| self.departures.start(entry));
    }

    /// A region's copies have until its site's next region ends.
    pub(crate) fn end_region(&mut self, account: &Account, is_outermost: bool) {
        let site = account.site().id;
        let is_due = |other: &Account| other.site().id == site && other.turn != account.turn;
        let mut in_flight = self.departures.in_flight.iter();
        let due = in_flight.rposition(|(.., sender)| is_due(sender));
        (0..due.map_or(0, |last| last + 1)).for_each(|_| self.departures.finish_oldest());
        (self.uncertain.drain(..)).for_each(|entry| self.activations.push(entry));
        self.begin_region();
        // The CPU's bytes go when they are written, which no figure could follow.
        let is_on_cpu =
            |stored: &Weak<OwnedStorage>| stored.upgrade().is_none_or(|it| it.device.is_cpu());
        while is_outermost && (self.departures.in_flight.front()).is_some_and(|it| is_on_cpu(&it.0))
        {
            self.departures.finish_oldest();
        }
    }

    /// Backward is about to begin, and wants first what has not left by now.
    pub(crate) fn end_forward(&mut self) {
        for entry in self.others.drain() {
            if let Some(stored) = entry.stored.upgrade().filter(|stored| !stored.is_shared()) {
                stored.charge(&entry.account, Column::Held);
            }
        }
        self.activations = Waiting::default();
        (self.uses).retain(|(_, stored)| stored.upgrade().is_some_and(|it| it.is_away()));
    }

    /// Fetches what backward needs at this saved tensor and next, and lets go of what it passed.
    pub(crate) fn prefetch(&mut self, saved: SavedId) {
        // A region's input is often the last tensor that the region before it saved.
        let ahead = self
            .uses
            .partition_point(|(position, _)| *position <= saved + 1);
        if ahead == self.fetched.0 {
            return;
        }
        let (mut wanted, mut room) = (Vec::<Weak<OwnedStorage>>::new(), self.departures.window());
        for (_, weak) in self.uses[..ahead].iter().rev().take(LOOK_AHEAD) {
            work::count(1);
            let is_new = |_: &_| !wanted.iter().any(|other| other.ptr_eq(weak));
            if let Some(stored) = weak.upgrade().filter(|it| it.is_away()).filter(is_new) {
                let Some(rest) = room.checked_sub(stored.bytes) else {
                    break;
                };
                room = rest;
                wanted.push(weak.clone());
            }
        }
        self.keep_fetched(ahead, wanted);
    }

    /// Lets go of what was fetched. The replicas stay, for another backward.
    pub(crate) fn end_backward(&mut self) {
        self.keep_fetched(0, Vec::new());
    }

    fn keep_fetched(&mut self, ahead: usize, wanted: Vec<Weak<OwnedStorage>>) {
        let (_, before) = std::mem::replace(&mut self.fetched, (ahead, wanted));
        let wanted = &self.fetched.1;
        let is_passed = |old: &Weak<OwnedStorage>| !wanted.iter().any(|stored| stored.ptr_eq(old));
        let departed = self
            .departures
            .in_flight
            .drain(..)
            .map(|(stored, ..)| stored);
        let passed = before.into_iter().chain(departed).filter(is_passed);
        (passed.filter_map(|old| old.upgrade())).for_each(|old| old.vacate());
        self.departures.bytes_in_flight = 0;
        for stored in wanted.iter().filter_map(Weak::upgrade) {
            stored.prefetch(|| make_room_to_fetch(&stored));
            note_prefetched(&stored);
        }
    }
}

impl Departures {
    /// Charges and moves an entry's storage if it has no other owner, and says whether that is done.
    fn start(&mut self, entry: &Entry) -> bool {
        let Some(stored) = entry.stored.upgrade() else {
            return true;
        };
        if stored.is_shared() {
            return false;
        }
        let account = &entry.account;
        stored.charge(account, Column::Held);
        if entry
            .route
            .is_some_and(|route| stored.leave(route, account))
        {
            let (turn, sent) = self.turns.entry(account.site().id).or_default();
            *sent = stored.bytes + if *turn == account.turn { *sent } else { 0 };
            *turn = account.turn;
            self.largest_turn = self.largest_turn.max(if *turn > 0 { *sent } else { 0 });
            self.largest_storage = self.largest_storage.max(stored.bytes);
            self.bytes_in_flight += stored.bytes;
            (self.in_flight).push_back((entry.stored.clone(), stored.bytes, account.clone()));
            while self.bytes_in_flight > self.window() {
                self.finish_oldest();
            }
        }
        true
    }

    fn finish_oldest(&mut self) {
        if let Some((stored, bytes, _)) = self.in_flight.pop_front() {
            self.bytes_in_flight -= bytes;
            stored.upgrade().inspect(|stored| stored.vacate());
        }
    }

    /// The most bytes that may be on their way, in either direction: those of two layers.
    fn window(&self) -> usize {
        let largest = self.largest_storage;
        2 * self
            .largest_turn
            .clamp(largest, STORAGES_IN_A_LAYER * largest)
    }
}

fn route(stored: &OwnedStorage, account: &Account, place: Offload) -> Option<Route> {
    if stored.bytes < SMALLEST_BYTES {
        return None;
    }
    if place == Offload::Host && stored.device.is_cpu() {
        let site = account.site();
        let warning = format!(
            "`offload = \"host\"` moves nothing at {}, because the tensors are on the CPU already; \
             use `offload = \"disk\"`",
            site.place
        );
        account
            .ledger
            .warn(site, Warning::NothingToOffload, warning);
        account.row.figures.lock().cannot_offload = true;
    }
    Route::new(place, stored.device.current_stream().ok()?)
}
