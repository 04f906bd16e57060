//! The storages that are on their way off the device during forward.
//!
//! A storage keeps its memory while it is being copied, and giving that up makes the computation wait
//! for the copy. So about two layers' worth may be under way, behind which the copies hide.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::offloaded::Offloaded;
use super::place::Route;
use crate::base::site::SiteId;
use crate::storage::account::{Account, Column};
use crate::storage::owned::OwnedStorage;

/// A region that sends more than this many times its largest storage is not taken for one layer. A
/// swapped attention sends about half as many.
const STORAGES_IN_A_LAYER: usize = 8;

/// A held storage that is to leave once its other owners have gone.
pub(super) struct Candidate {
    pub(super) owned: Weak<OwnedStorage>,
    pub(super) route: Route,
    pub(super) account: Arc<Account>,
    /// The turn of the region that holds it.
    pub(super) turn: usize,
}

#[derive(Default)]
pub(super) struct Departures {
    /// The storages whose copy may be under way, oldest first.
    in_flight: VecDeque<InFlight>,
    bytes_in_flight: usize,
    latest_turns: FxHashMap<SiteId, TurnTotal>,
    largest_storage: usize,
    largest_turn: usize,
}

struct InFlight {
    offloaded: Weak<Offloaded>,
    bytes: usize,
    site: SiteId,
    turn: usize,
}

/// What one of a site's turns has sent so far.
#[derive(Default)]
struct TurnTotal {
    turn: usize,
    bytes: usize,
}

impl Departures {
    /// Sends a candidate off if it has no other owner, and says whether its wait is over.
    pub(super) fn try_to_send(&mut self, candidate: &Candidate) -> bool {
        let Some(owned) = candidate.owned.upgrade() else {
            return true;
        };
        if owned.has_other_owners() {
            return false;
        }
        owned.charge(&candidate.account, Column::Held);
        if let Some(offloaded) = Offloaded::send(&owned, candidate.route, &candidate.account) {
            self.add(InFlight {
                offloaded: Arc::downgrade(&offloaded),
                bytes: owned.bytes,
                site: candidate.account.site().id,
                turn: candidate.turn,
            });
        }
        true
    }

    fn add(&mut self, sent: InFlight) {
        let total = self.latest_turns.entry(sent.site).or_default();
        if total.turn != sent.turn {
            total.turn = sent.turn;
            total.bytes = 0;
        }
        total.bytes += sent.bytes;
        // A site's first turn may be its only one, and so be a whole model instead of a layer.
        if sent.turn > 0 {
            self.largest_turn = self.largest_turn.max(total.bytes);
        }
        self.largest_storage = self.largest_storage.max(sent.bytes);
        self.bytes_in_flight += sent.bytes;
        self.in_flight.push_back(sent);
        while self.bytes_in_flight > self.window_bytes() {
            self.finish_oldest();
        }
    }

    /// A region's copies have until its site's next region ends, which is now.
    pub(super) fn finish_earlier_turns(&mut self, site: SiteId, turn: usize) {
        let is_due = |sent: &InFlight| sent.site == site && sent.turn != turn;
        if let Some(last_due) = self.in_flight.iter().rposition(is_due) {
            for _ in 0..=last_due {
                self.finish_oldest();
            }
        }
    }

    /// The CPU's bytes go whenever the worker has written them, which no figure could follow.
    pub(super) fn finish_those_on_the_cpu(&mut self) {
        while let Some(oldest) = self.in_flight.front() {
            let offloaded = oldest.offloaded.upgrade();
            if offloaded.is_some_and(|offloaded| !offloaded.device.is_cpu()) {
                break;
            }
            self.finish_oldest();
        }
    }

    fn finish_oldest(&mut self) {
        let Some(oldest) = self.in_flight.pop_front() else {
            return;
        };
        self.bytes_in_flight -= oldest.bytes;
        if let Some(offloaded) = oldest.offloaded.upgrade() {
            offloaded.vacate();
        }
    }

    /// Hands over all that is in flight, which is still on its device.
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Weak<Offloaded>> {
        self.bytes_in_flight = 0;
        self.in_flight.drain(..).map(|sent| sent.offloaded)
    }

    /// The most bytes that may be on their way in either direction, which is those of two layers.
    pub(super) fn window_bytes(&self) -> usize {
        let largest = self.largest_storage;
        2 * self
            .largest_turn
            .clamp(largest, STORAGES_IN_A_LAYER * largest)
    }
}
