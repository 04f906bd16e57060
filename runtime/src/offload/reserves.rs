//! What regions hold under `peak = "auto"` with no `offload`. It moves only if the device is full.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tch_checkpoint_bridge::Device;
use tch_checkpoint_policy::Offload;

use super::offloaded::Offloaded;
use super::place::{Route, SMALLEST_BYTES};
use super::warnings;
use crate::keep::destination::Moved;
use crate::keep::evictable::{Holding, Reclaimable, Reclaimed, offer_reclaimable};
use crate::storage::account::Account;
use crate::storage::owned::OwnedStorage;

/// One tape's, with a list for each of its accelerators.
#[derive(Default)]
pub(super) struct Reserves(Vec<(Device, Arc<Reserve>)>);

/// The oldest storage comes first, since backward needs that last.
#[derive(Default)]
struct Reserve(Mutex<VecDeque<HeldStorage>>);

struct HeldStorage {
    owned: Weak<OwnedStorage>,
    route: Route,
    account: Arc<Account>,
}

impl Reserves {
    pub(super) fn add(&mut self, owned: &Arc<OwnedStorage>, account: &Arc<Account>) {
        // A weight has no charge, and could never move.
        if owned.bytes < SMALLEST_BYTES || owned.device.is_cpu() || !owned.is_charged() {
            return;
        }
        let Some(route) = Route::to(Offload::Host, owned.device) else {
            return;
        };
        if self.0.iter().all(|(device, _)| *device != owned.device) {
            let reserve = Arc::<Reserve>::default();
            offer_reclaimable(
                owned.device,
                Holding::Held,
                Arc::downgrade(&reserve) as Weak<dyn Reclaimable>,
            );
            self.0.push((owned.device, reserve));
        }
        for (_, reserve) in self.0.iter().filter(|(device, _)| *device == owned.device) {
            reserve.0.lock().push_back(HeldStorage {
                owned: Arc::downgrade(owned),
                route,
                account: account.clone(),
            });
        }
    }
}

impl Reclaimable for Reserve {
    /// Backward fetches a storage when it asks for it, and waits for that.
    fn reclaim(&self) -> Reclaimed {
        let Some(mut storages) = self.0.try_lock() else {
            return Reclaimed::Nothing;
        };
        storages.retain(|held| {
            held.owned
                .upgrade()
                .is_some_and(|owned| owned.elsewhere().is_none())
        });
        for held in storages.iter() {
            let Some(owned) = held
                .owned
                .upgrade()
                .filter(|owned| !owned.has_other_owners())
            else {
                continue;
            };
            let Some(offloaded) = Offloaded::send_if_pinned(&owned, held.route, &held.account)
            else {
                return Reclaimed::NoRoom;
            };
            offloaded.let_go();
            warnings::of_moving_unasked(&held.account);
            return Reclaimed::Bytes(owned.bytes);
        }
        Reclaimed::Nothing
    }
}
