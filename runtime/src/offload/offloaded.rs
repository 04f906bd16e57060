//! One storage that has left its device, and its comings and goings during backward.

use std::any::Any;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tch_checkpoint_bridge::{Device, Storage, unobserved};

use super::host_buffer::Memory;
use super::place::Route;
use super::replica::{Replica, Sent};
use super::transfer::Transfer;
use super::warnings;
use super::worker::Job;
use crate::base::error::Result;
use crate::base::size::size;
use crate::base::trace::trace;
use crate::keep::Need;
use crate::keep::destination::Moved;
use crate::keep::evictable::{Holding, Reclaimable, Reclaimed, offer_reclaimable};
use crate::keep::peak::{limits_an_accelerator, make_room};
use crate::storage::account::{Account, Charge, Column};
use crate::storage::owned::{Elsewhere, OwnedStorage};

/// A `peak` may take a fetched storage back this often before backward has passed it. With no such
/// limit, each of a hundred tiles might fetch their common input anew.
const MOST_EVICTIONS: u8 = 2;

pub(super) struct Offloaded {
    pub(super) device: Device,
    pub(super) bytes: usize,
    charge: Charge,
    /// This is held while the storage is fetched, which allocates, so eviction only tries it.
    whereabouts: Mutex<Whereabouts>,
}

struct Whereabouts {
    replica: Box<dyn Replica>,
    residence: Residence,
    evictions: u8,
}

/// Whether the bytes are on their device, beside being in their replica.
enum Residence {
    Away,
    /// They are still being copied out, or have been fetched again.
    Resident {
        transfer: Job<Transfer>,
        _charge: Charge,
    },
    /// They were fetched ahead, and a `peak` took the memory back.
    Evicted,
}

impl Offloaded {
    /// Starts moving a storage that has no other owner. One that finds no room elsewhere stays.
    pub(super) fn send(
        owned: &OwnedStorage,
        route: Route,
        account: &Arc<Account>,
    ) -> Option<Arc<Self>> {
        if owned.elsewhere().is_some() {
            return None;
        }
        let sent = match unobserved(|| route.send(&owned.get()?, Memory::Any)) {
            Ok(sent) => sent,
            Err(cause) => {
                warnings::of_staying(account, &cause);
                return None;
            }
        };
        if let Some(shortage) = sent.shortage {
            warnings::of_pageable_memory(account, shortage);
        }
        Some(Self::new(owned, sent, account))
    }

    /// The same during an eviction, which must not allocate. The bytes stay until they are let go.
    pub(super) fn send_if_pinned(
        owned: &OwnedStorage,
        route: Route,
        account: &Arc<Account>,
    ) -> Option<Arc<Self>> {
        let storage = owned.elsewhere().is_none().then(|| owned.get().ok())??;
        let mut sent = unobserved(|| route.send(&storage, Memory::Pinned)).ok()?;
        sent.transfer
            .get_or_insert_with(|| Transfer::finished(storage));
        Some(Self::new(owned, sent, account))
    }

    fn new(owned: &OwnedStorage, sent: Sent, account: &Arc<Account>) -> Arc<Self> {
        trace!(
            "offload {} from {}",
            size(owned.bytes),
            account.site().place
        );
        let residence = match sent.transfer {
            Some(transfer) => Residence::Resident {
                transfer: Job::done(Ok(transfer)),
                _charge: account.charge(Column::Held, owned.bytes),
            },
            None => Residence::Away,
        };
        let offloaded = Arc::new(Self {
            device: owned.device,
            bytes: owned.bytes,
            charge: account.charge(Column::Offloaded, owned.bytes),
            whereabouts: Mutex::new(Whereabouts {
                replica: sent.replica,
                residence,
                evictions: 0,
            }),
        });
        owned.move_to(offloaded.clone());
        offloaded
    }

    /// What stands for a storage, if that is alive and any tape's queue has moved it.
    pub(super) fn of(owned: &Weak<OwnedStorage>) -> Option<Arc<Self>> {
        let elsewhere: Arc<dyn Any + Send + Sync> = owned.upgrade()?.elsewhere()?;
        elsewhere.downcast().ok()
    }

    /// Frees the device's bytes, and holds the computation back until no copy needs them.
    pub(super) fn vacate(&self) {
        let mut whereabouts = self.whereabouts.lock();
        whereabouts.residence = Residence::Away;
        whereabouts.evictions = 0;
        whereabouts.replica.catch_up();
    }

    /// Fetches the bytes ahead of their use, unless a `peak` has taken them back before.
    pub(super) fn prefetch(self: &Arc<Self>) {
        let mut whereabouts = self.whereabouts.lock();
        if matches!(whereabouts.residence, Residence::Away) {
            self.make_resident(&mut whereabouts);
        }
        if limits_an_accelerator() && !self.device.is_cpu() {
            offer_reclaimable(
                self.device,
                Holding::FetchedAhead,
                Arc::downgrade(self) as Weak<dyn Reclaimable>,
            );
        }
    }

    fn make_resident(&self, whereabouts: &mut Whereabouts) {
        make_room(self.device, Need::exactly(self.bytes));
        whereabouts.residence = Residence::Resident {
            _charge: self.charge.account.charge(Column::Held, self.bytes),
            transfer: self.fetch_replica(whereabouts),
        };
    }

    fn fetch_replica(&self, whereabouts: &Whereabouts) -> Job<Transfer> {
        trace!(
            "fetch {} for {}",
            size(self.bytes),
            self.charge.account.site().place
        );
        match unobserved(|| whereabouts.replica.fetch()) {
            Ok(job) => job,
            // The error is for whoever wants the bytes.
            Err(error) => Job::done(Err(error)),
        }
    }
}

impl Elsewhere for Offloaded {
    fn fetch(&self) -> Result<Storage> {
        let mut whereabouts = self.whereabouts.lock();
        if matches!(whereabouts.residence, Residence::Evicted) {
            self.make_resident(&mut whereabouts);
        }
        match &whereabouts.residence {
            Residence::Resident { transfer, .. } => transfer.wait()?.storage(),
            // The queue does not expect this use, and would not vacate the bytes, so they do not stay.
            Residence::Away | Residence::Evicted => {
                self.fetch_replica(&whereabouts).wait()?.storage()
            }
        }
    }
}

impl Whereabouts {
    /// Whether the bytes are on their device, and letting go of them would free them.
    fn can_be_freed(&self) -> bool {
        // On the CPU, the worker has the storage until it has written it.
        self.replica.catch_up();
        match &self.residence {
            Residence::Resident { transfer, .. } => transfer.wait().is_ok_and(Transfer::is_unique),
            Residence::Away | Residence::Evicted => false,
        }
    }
}

impl Moved for Offloaded {
    fn start_fetch(&self) {
        let mut whereabouts = self.whereabouts.lock();
        if !matches!(whereabouts.residence, Residence::Resident { .. }) {
            self.make_resident(&mut whereabouts);
        }
    }

    fn let_go(&self) -> bool {
        let Some(mut whereabouts) = self.whereabouts.try_lock().filter(|it| it.can_be_freed())
        else {
            return false;
        };
        whereabouts.residence = Residence::Away;
        true
    }
}

impl Reclaimable for Offloaded {
    fn reclaim(&self) -> Reclaimed {
        let may_go = |it: &Whereabouts| it.evictions < MOST_EVICTIONS && it.can_be_freed();
        let Some(mut whereabouts) = self.whereabouts.try_lock().filter(|it| may_go(it)) else {
            return Reclaimed::Nothing;
        };
        trace!("evict {} that was fetched ahead", size(self.bytes));
        whereabouts.residence = Residence::Evicted;
        whereabouts.evictions += 1;
        Reclaimed::Bytes(self.bytes)
    }
}
