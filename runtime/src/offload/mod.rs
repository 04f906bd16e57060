//! Moves what regions hold off their device in forward, and brings it back ahead of backward.
//!
//! A storage moves only once the runtime is its sole owner. Before that, moving it would free
//! nothing, and after that nothing can write to it. So parameters stay, frozen or not.

mod movable;
mod spill;
mod transfer;
mod worker;

use std::sync::{Arc, Once, OnceLock, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tch_checkpoint_bridge::unobserved;
use tch_checkpoint_policy::Offload;

pub(crate) use self::movable::Movable;
use self::movable::Route;
use crate::fault::warn;
use crate::region::Region;
use crate::step::Account;

/// Below this, a copy costs more than its bytes are worth.
const SMALLEST_BYTES: usize = 16 << 10;
/// After this many looks, a storage that has no history and is still shared counts as a parameter.
const LOOKS_AT_A_PARAMETER: u32 = 64;
const MOST_REGIONS_AHEAD: usize = 4;

/// One step's traffic. A step that offloads nothing never takes the lock.
#[derive(Default)]
pub(crate) struct Offloads(OnceLock<Mutex<Traffic>>);

#[derive(Default)]
struct Traffic {
    waiting: Vec<Waiting>,
    /// Those whose copy may still be under way.
    leaving: Vec<(Sender, Weak<Movable>)>,
    /// In the order of their tapes.
    shipments: Vec<Shipment>,
    prefetched: Vec<Weak<Movable>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Sender {
    site: u64,
    region: u64,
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
    /// Where its site's figures are. An `Account` would make the step own itself.
    row: usize,
    is_activation: bool,
    looks: u32,
}

impl Sender {
    fn is_other_turn_of(self, other: Self) -> bool {
        self.site == other.site && self.region != other.region
    }
}

impl Offloads {
    /// Lists what a tape holds, each with whether it is an activation, if its region offloads.
    pub(crate) fn send(
        &self,
        region: &Region,
        tape: u64,
        held: impl Iterator<Item = (Arc<Movable>, bool)>,
    ) {
        let place = region.policy.offload.unwrap_or_default();
        if place == Offload::None {
            return;
        }
        let mut held: Vec<_> = held.collect();
        let is_stuck = |storage: &Movable| place == Offload::Host && storage.device().is_cpu();
        if !held.is_empty() && held.iter().all(|(storage, _)| is_stuck(storage)) {
            return warn_of_host_offload_on_cpu(&region.account);
        }
        held.retain(|(storage, _)| storage.bytes() >= SMALLEST_BYTES && !is_stuck(storage));

        let sender = Sender {
            site: region.account.site.number,
            region: region.id,
        };
        let traffic = &mut *self.0.get_or_init(Mutex::default).lock();
        let has_repeated = traffic.finish_earlier_turns(sender);
        let waiting = held.iter().map(|(storage, is_activation)| Waiting {
            storage: Arc::downgrade(storage),
            route: Route::new(place, storage.device(), has_repeated),
            sender,
            row: region.account.row(),
            is_activation: *is_activation,
            looks: 0,
        });
        traffic.waiting.extend(waiting);
        let storages = held.iter().map(|(storage, _)| Arc::downgrade(storage));
        traffic.add_shipment(Shipment {
            tape,
            sender,
            storages: storages.collect(),
        });
    }

    /// Starts moving each listed storage whose other owners have gone.
    pub(crate) fn poll(&self, account: &Account) {
        let Some(traffic) = self.0.get() else { return };
        let Traffic {
            waiting, leaving, ..
        } = &mut *traffic.lock();
        waiting.retain_mut(|entry| {
            let Some(storage) = entry.storage.upgrade().filter(|storage| !storage.is_away()) else {
                return false;
            };
            if !storage.leave(&entry.route) {
                entry.looks = entry.looks.saturating_add(1);
                return entry.is_activation || entry.looks < LOOKS_AT_A_PARAMETER;
            }
            let bytes = storage.bytes();
            account.step.update_row(entry.row, |site| {
                site.offloaded_bytes += bytes;
                if entry.is_activation {
                    site.held_bytes = site.held_bytes.saturating_sub(bytes);
                }
            });
            leaving.push((entry.sender, entry.storage.clone()));
            false
        });
    }

    /// Backward has reached a tape: fetches its storages, and one layer's from the tapes before.
    pub(crate) fn prefetch(&self, tape: u64) {
        if let Some(traffic) = self.0.get() {
            let mut traffic = traffic.lock();
            let wanted = traffic.wanted_from(tape);
            unobserved(|| traffic.keep_fetched(wanted));
        }
    }

    /// Lets go of what was fetched. The copies stay, for another backward.
    pub(crate) fn end_pass(&self) {
        if let Some(traffic) = self.0.get() {
            traffic.lock().keep_fetched(Vec::new());
        }
    }
}

impl Traffic {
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
    fn wanted_from(&self, tape: u64) -> Vec<Arc<Movable>> {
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

    fn keep_fetched(&mut self, wanted: Vec<Arc<Movable>>) {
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

/// Every step's report says it, and the terminal hears it once.
fn warn_of_host_offload_on_cpu(account: &Account) {
    static PRINTED: Once = Once::new();
    let warning = format!(
        "`offload = \"host\"` moves nothing at {}, because the tensors are on the CPU already; \
         use `offload = \"disk\"`",
        account.site.place
    );
    PRINTED.call_once(|| warn(&warning));
    account.step.note(warning);
}
