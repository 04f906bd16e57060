//! A storage that the runtime owns, on its device or away from it.

use std::sync::Arc;

use parking_lot::Mutex;
use tch_checkpoint_bridge::{Device, Storage, unobserved};

use super::ledger::{Account, Charge, Column};
use super::place::{Job, Replica, Route, Transfer, warn_of_pageable_memory, warn_of_staying};
use crate::base::error::Result;

/// Any more, and each of a hundred tiles might fetch their common input anew.
const MOST_EVICTIONS: u8 = 2;

/// The runtime's one handle to a storage, shared by all that hold or keep it.
pub(crate) struct OwnedStorage {
    pub(crate) device: Device,
    pub(crate) bytes: usize,
    state: Mutex<State>,
}

enum State {
    /// A parameter or a buffer has no charge, as the model owns it too.
    Here(Storage, Option<Charge>),
    Away(Box<Away>),
}

struct Away {
    replica: Box<dyn Replica>,
    /// The bytes on their device: not yet let go of, or fetched again.
    resident: Option<(Job<Transfer>, Charge)>,
    charge: Charge,
    /// How often a bound has dropped `resident` since backward came to it.
    evictions: u8,
}

impl OwnedStorage {
    pub(crate) fn new(storage: Storage) -> Arc<Self> {
        Arc::new(Self {
            device: storage.device(),
            bytes: storage.bytes(),
            state: Mutex::new(State::Here(storage, None)),
        })
    }

    /// A storage that the runtime made for itself.
    pub(crate) fn held(storage: Storage, account: &Arc<Account>) -> Arc<Self> {
        let stored = Self::new(storage);
        stored.charge(account, Column::Held);
        stored
    }

    /// A step counts a storage once: for the first region that must hold it, or else keeps it.
    pub(crate) fn charge(&self, account: &Arc<Account>, column: Column) {
        let stands = |old: &Charge| {
            let is_same_step = Arc::ptr_eq(&old.account.ledger, &account.ledger);
            column == Column::Kept || old.column == Column::Held && is_same_step
        };
        if let State::Here(_, charge) = &mut *self.state.lock()
            && !charge.as_ref().is_some_and(stands)
        {
            *charge = Some(account.charge(column, self.bytes));
        }
    }

    pub(crate) fn is_charged(&self) -> bool {
        !matches!(*self.state.lock(), State::Here(_, None))
    }

    /// Whether something other than the runtime owns it.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(&*self.state.lock(), State::Here(storage, _) if !storage.is_unique())
    }

    /// As `is_shared`, for an allocation that this thread may be making under the lock.
    pub(super) fn is_in_use(&self) -> bool {
        let state = self.state.try_lock();
        state.is_none_or(|state| matches!(&*state, State::Here(it, _) if !it.is_unique()))
    }

    pub(crate) fn is_away(&self) -> bool {
        matches!(*self.state.lock(), State::Away(_))
    }

    /// The bytes on their device, ready for this thread's stream.
    pub(crate) fn get(&self) -> Result<Storage> {
        match &*self.state.lock() {
            State::Here(storage, _) => Ok(storage.clone()),
            State::Away(away) => match &away.resident {
                Some((resident, _)) => resident.wait()?.storage(),
                None => away.fetch().wait()?.storage(),
            },
        }
    }

    /// Starts moving the storage, which must have no other owner, and says whether it did. One that
    /// finds no room elsewhere stays here.
    pub(super) fn leave(&self, route: Route, account: &Arc<Account>) -> bool {
        let state = &mut *self.state.lock();
        let State::Here(storage, _) = state else {
            return false;
        };
        let sent = match unobserved(|| route.send(storage)) {
            Ok(sent) => sent,
            Err(cause) => {
                warn_of_staying(&account.ledger, &cause);
                account.row.figures.lock().cannot_offload = true;
                return false;
            }
        };
        if let Some(shortage) = sent.shortage {
            warn_of_pageable_memory(&account.ledger, shortage);
        }
        let resident = |transfer| {
            (
                Job::done(Ok(transfer)),
                account.charge(Column::Held, self.bytes),
            )
        };
        *state = State::Away(Box::new(Away {
            replica: sent.replica,
            resident: sent.transfer.map(resident),
            charge: account.charge(Column::Offloaded, self.bytes),
            evictions: 0,
        }));
        true
    }

    /// Frees the device's bytes, and holds back the computation until no copy needs them.
    pub(super) fn vacate(&self) {
        if let State::Away(away) = &mut *self.state.lock() {
            (away.resident, away.evictions) = (None, 0);
            away.replica.catch_up();
        }
    }

    /// Frees the device's copy of a storage that is away, and says whether there was an unused one.
    pub(super) fn drop_fetched(&self) -> bool {
        // This thread may be allocating under the lock.
        let mut state = self.state.try_lock();
        let Some(State::Away(away)) = state.as_deref_mut() else {
            return false;
        };
        let is_unused =
            |(job, _): &mut (Job<Transfer>, _)| job.wait().is_ok_and(|it| it.is_unique());
        let is_dropped =
            away.evictions < MOST_EVICTIONS && away.resident.take_if(is_unused).is_some();
        away.evictions += u8::from(is_dropped);
        is_dropped
    }

    /// Fetches it ahead of its use, unless a bound has dropped it. `before` runs if it does.
    pub(super) fn prefetch(&self, before: impl FnOnce()) {
        self.make_resident(false, before);
    }

    /// Fetches it if a bound has dropped it. `before` runs if it does.
    pub(super) fn refetch(&self, before: impl FnOnce()) {
        self.make_resident(true, before);
    }

    fn make_resident(&self, is_evicted: bool, before: impl FnOnce()) {
        if let State::Away(away) = &mut *self.state.lock()
            && away.resident.is_none()
            && (away.evictions > 0) == is_evicted
        {
            before();
            let charge = away.charge.account.charge(Column::Held, self.bytes);
            away.resident = Some((away.fetch(), charge));
        }
    }
}

impl Away {
    fn fetch(&self) -> Job<Transfer> {
        let job = unobserved(|| self.replica.fetch());
        job.unwrap_or_else(|error| Job::done(Err(error)))
    }
}
