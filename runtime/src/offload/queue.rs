//! When each of a tape's held storages leaves its device, and when it is fetched again.
//!
//! A storage moves only once the runtime is its sole owner. Before that, moving it would free
//! nothing, and after that nothing can write to it. So parameters stay, frozen or not.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use tch_checkpoint_bridge::Device;
use tch_checkpoint_policy::Offload;

use super::departures::{Candidate, Departures};
use super::offloaded::Offloaded;
use super::place::{Route, offloads_if_it_must};
use super::reserves::Reserves;
use super::state;
use super::values::PlaceForValues;
use crate::base::poll_list::PollList;
use crate::base::work;
use crate::graph::{SavedId, Spans};
use crate::keep::destination::Destination;
use crate::op::Operator;
use crate::storage::owned::OwnedStorage;
use crate::tape::Region;
use crate::tape::add_on::{HeldStorage, Need, TapeAddOn};

/// An operand waits for the end of its region, which may show that it is not needed. In a region
/// that is longer than a layer, the oldest leave once there are this many.
const MOST_UNCERTAIN: usize = 32;
/// A prefetch looks at no more uses than this, so that it takes a fixed time. That is several layers.
const MOST_USES_AHEAD: usize = 128;

#[derive(Default)]
pub(super) struct OffloadQueue {
    /// Operands, of which most regions turn out to need only some.
    uncertain: VecDeque<Candidate>,
    /// These are polled before each operator.
    activations: PollList<Candidate>,
    /// These are mostly the model's own and never leave, so they are polled only between regions.
    others: PollList<Candidate>,
    departures: Departures,
    /// Each use of a storage that may leave, in forward's order.
    uses: Vec<Use>,
    /// How many of those uses were still ahead of backward at the last prefetch.
    uses_ahead: usize,
    fetched: Vec<Weak<Offloaded>>,
    /// What regions hold that move nothing unless they must.
    reserves: Reserves,
}

struct Use {
    first_needed_by: SavedId,
    owned: Weak<OwnedStorage>,
}

impl OffloadQueue {
    fn poll_activations(&mut self) {
        if self.uncertain.len() > MOST_UNCERTAIN
            && let Some(oldest) = self.uncertain.pop_front()
        {
            self.activations.push(oldest);
        }
        self.activations
            .poll(|candidate| self.departures.try_to_send(candidate));
    }

    fn poll_all(&mut self) {
        self.poll_activations();
        self.others
            .poll(|candidate| self.departures.try_to_send(candidate));
    }

    /// The storages that backward needs next, as far as they fit into the window.
    fn next_needed(&self) -> Vec<Weak<Offloaded>> {
        let (mut needed, mut room) = (
            Vec::<Weak<Offloaded>>::new(),
            self.departures.window_bytes(),
        );
        for next in self.uses[..self.uses_ahead]
            .iter()
            .rev()
            .take(MOST_USES_AHEAD)
        {
            work::count(1);
            let Some(offloaded) = Offloaded::of(&next.owned) else {
                continue;
            };
            if needed
                .iter()
                .any(|other| other.as_ptr() == Arc::as_ptr(&offloaded))
            {
                continue;
            }
            if offloaded.bytes > room {
                break;
            }
            room -= offloaded.bytes;
            needed.push(Arc::downgrade(&offloaded));
        }
        needed
    }

    /// Has these storages on their device, and none of the queue's others.
    fn keep_resident(&mut self, needed: Vec<Weak<Offloaded>>) {
        let resident = std::mem::replace(&mut self.fetched, needed);
        for old in resident.into_iter().chain(self.departures.take_all()) {
            if !self.fetched.iter().any(|needed| needed.ptr_eq(&old))
                && let Some(offloaded) = old.upgrade()
            {
                offloaded.vacate();
            }
        }
        for offloaded in self.fetched.iter().filter_map(Weak::upgrade) {
            offloaded.prefetch();
        }
    }
}

impl TapeAddOn for OffloadQueue {
    /// The last region's input has usually been dropped by now.
    fn begin_region(&mut self, _: &Region, _: &Spans) {
        self.poll_all();
    }

    fn before_operator(&mut self, region: &Region, _: &Operator) {
        if region.policy.offloads() {
            self.poll_activations();
        }
    }

    fn destination(&self, region: &Region, device: Device) -> Option<Arc<dyn Destination>> {
        if region.policy.offload == Some(Offload::Host) && region.policy.peak.is_some() {
            state::watch(device);
        }
        PlaceForValues::of(region, device)
    }

    fn hold(&mut self, region: &Region, held: &HeldStorage<'_>) {
        if offloads_if_it_must(&region.policy) {
            return self.reserves.add(held.owned, &region.account);
        }
        let Some(route) = Route::of(held.owned, region) else {
            return;
        };
        let owned = Arc::downgrade(held.owned);
        self.uses.push(Use {
            first_needed_by: held.first_needed_by,
            owned: owned.clone(),
        });
        let candidate = Candidate {
            owned,
            route,
            account: region.account.clone(),
            turn: region.turn,
        };
        if !held.owned.is_charged() {
            self.others.push(candidate);
        } else if held.need == Need::Certain {
            self.activations.push(candidate);
        } else {
            self.uncertain.push_back(candidate);
        }
    }

    fn end_region(&mut self, region: &Region, is_outermost: bool) {
        self.departures
            .finish_earlier_turns(region.site().id, region.turn);
        for candidate in self.uncertain.drain(..) {
            self.activations.push(candidate);
        }
        self.poll_all();
        if is_outermost {
            self.departures.finish_those_on_the_cpu();
        }
    }

    /// What has not left by now stays, since backward wants it first.
    fn end_forward(&mut self) {
        self.activations = PollList::default();
        self.others = PollList::default();
        self.uses
            .retain(|used| Offloaded::of(&used.owned).is_some());
    }

    /// Fetches what backward needs at this saved tensor and next, and lets go of what it has passed.
    fn reach(&mut self, saved: SavedId) {
        // A region's input is often the last tensor that the region before it saved.
        let uses_ahead = self
            .uses
            .partition_point(|used| used.first_needed_by <= saved + 1);
        if uses_ahead != self.uses_ahead {
            self.uses_ahead = uses_ahead;
            self.keep_resident(self.next_needed());
        }
    }

    /// Lets go of what was fetched. The replicas stay, for another backward.
    fn end_backward(&mut self, is_inside_region: bool) {
        if !is_inside_region {
            self.uses_ahead = 0;
            self.keep_resident(Vec::new());
        }
    }
}
