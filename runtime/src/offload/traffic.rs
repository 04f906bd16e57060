//! When each of a step's storages leaves, and when it is fetched again.

use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tch_checkpoint_policy::Offload;

use super::movable::{Movable, Route};

/// After this many looks, a storage that has no history and is still shared counts as a parameter.
const LOOKS_AT_A_PARAMETER: u32 = 64;
const MOST_REGIONS_AHEAD: usize = 4;

#[derive(Default)]
pub(super) struct Traffic {
    waiting: Vec<Waiting>,
    /// Those whose copy may still be under way.
    leaving: Vec<(Sender, Weak<Movable>)>,
    /// In the order of their tapes.
    shipments: Vec<Shipment>,
    prefetched: Vec<Weak<Movable>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Sender {
    pub(super) site: u64,
    pub(super) region: u64,
    /// Where its site's figures are. An `Account` would make the step own itself.
    pub(super) row: usize,
}

/// What one tape wants moved.
struct Shipment {
    tape: u64,
    sender: Sender,
    storages: Vec<Weak<Movable>>,
}

/// A storage that has other owners still.
struct Waiting {
    storage: Weak<Movable>,
    route: Route,
    sender: Sender,
    is_activation: bool,
    looks: u32,
}

impl Sender {
    fn is_other_turn_of(self, other: Self) -> bool {
        self.site == other.site && self.region != other.region
    }
}

impl Traffic {
    /// Lists a tape's storages, each with whether it is an activation.
    pub(super) fn add(
        &mut self,
        sender: Sender,
        tape: u64,
        place: Offload,
        held: &[(Arc<Movable>, bool)],
    ) {
        let has_repeated = self.finish_earlier_turns(sender);
        let waiting = held.iter().map(|(storage, is_activation)| Waiting {
            storage: Arc::downgrade(storage),
            route: Route::new(place, storage.device(), has_repeated),
            sender,
            is_activation: *is_activation,
            looks: 0,
        });
        self.waiting.extend(waiting);
        let storages = held.iter().map(|(storage, _)| Arc::downgrade(storage));
        self.add_shipment(Shipment {
            tape,
            sender,
            storages: storages.collect(),
        });
    }

    /// Starts moving each storage whose other owners have gone. `on_leaving` gets its sender's row,
    /// its size and whether it is an activation.
    pub(super) fn poll(&mut self, on_leaving: impl Fn(usize, usize, bool)) {
        self.waiting.retain_mut(|entry| {
            let Some(storage) = entry.storage.upgrade().filter(|storage| !storage.is_away()) else {
                return false;
            };
            if !storage.leave(&entry.route) {
                entry.looks = entry.looks.saturating_add(1);
                return entry.is_activation || entry.looks < LOOKS_AT_A_PARAMETER;
            }
            on_leaving(entry.sender.row, storage.bytes(), entry.is_activation);
            self.leaving.push((entry.sender, entry.storage.clone()));
            false
        });
    }

    /// Bounds the bytes in flight: a region's copies have until its site's next region ends.
    /// Says whether the site had an earlier region.
    fn finish_earlier_turns(&mut self, sender: Sender) -> bool {
        let is_due = |(other, _): &mut (Sender, _)| other.is_other_turn_of(sender);
        let due = self.leaving.extract_if(.., is_due);
        due.filter_map(|(_, storage)| storage.upgrade())
            .for_each(|storage| storage.finish_leaving());
        let mut earlier = self.shipments.iter().rev();
        earlier.any(|shipment| shipment.sender.is_other_turn_of(sender))
    }

    fn add_shipment(&mut self, shipment: Shipment) {
        // A step that never runs backward must not grow for ever.
        if self.shipments.len() == self.shipments.capacity() {
            let is_alive = |storage: &Weak<Movable>| storage.strong_count() > 0;
            self.shipments
                .retain(|shipment| shipment.storages.iter().any(is_alive));
        }
        self.shipments.push(shipment);
    }

    /// The storages that have left, from this tape backwards, until a site comes round again.
    pub(super) fn wanted_from(&self, tape: u64) -> Vec<Arc<Movable>> {
        let end = self.shipments.partition_point(|other| other.tape <= tape);
        let mut wanted = Vec::new();
        let mut ahead = SmallVec::<[Sender; MOST_REGIONS_AHEAD]>::new();
        for shipment in self.shipments[..end].iter().rev() {
            let storages = shipment.storages.iter().filter_map(Weak::upgrade);
            let mut away = storages.filter(|storage| storage.is_away()).peekable();
            if shipment.tape != tape && away.peek().is_some() && !ahead.contains(&shipment.sender) {
                let is_repeat = |other: &Sender| other.site == shipment.sender.site;
                if ahead.len() == MOST_REGIONS_AHEAD || ahead.iter().any(is_repeat) {
                    break;
                }
                ahead.push(shipment.sender);
            }
            let first = wanted.len();
            wanted.extend(away);
            // Backward comes first to what forward made last.
            wanted[first..].reverse();
        }
        wanted
    }

    pub(super) fn keep_fetched(&mut self, wanted: Vec<Arc<Movable>>) {
        let before = self.prefetched.drain(..).filter_map(|old| old.upgrade());
        before
            .filter(|old| !wanted.iter().any(|storage| Arc::ptr_eq(storage, old)))
            .for_each(|old| old.forget_fetched());
        for storage in &wanted {
            storage.prefetch();
            self.prefetched.push(Arc::downgrade(storage));
        }
    }
}
