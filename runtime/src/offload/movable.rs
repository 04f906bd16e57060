//! A storage that may be on its device, on the host or on disk.

use std::sync::Arc;

use parking_lot::Mutex;
use tch_checkpoint_bridge::{
    self as bridge, Device, Storage, StorageId, Stream, WeakStorage, unobserved,
};
use tch_checkpoint_policy::Offload;

use super::spill::Spill;
use super::transfer::Transfer;
use super::worker::Job;
use crate::fault::Result;

/// The runtime's one owner of a storage, shared by all that hold a state of it.
pub(crate) struct Movable {
    id: StorageId,
    state: Mutex<State>,
}

enum State {
    Here(Storage),
    Away(Box<Away>),
}

struct Away {
    device: Device,
    bytes: usize,
    /// Forward cannot return an error, so a failed move is reported when backward wants the bytes.
    parked: Result<Parked>,
    /// The bytes on their device: not yet let go of, or fetched again.
    resident: Option<Job<Transfer>>,
    is_leaving: bool,
    /// Keeps the storage's id from being reused.
    _original: WeakStorage,
}

struct Parked {
    copy: Copy,
    /// The stream that computes with the bytes. The CPU has none.
    stream: Option<Stream>,
}

enum Copy {
    Host(Storage),
    Disk(Job<Spill>),
}

/// How a storage is to leave.
pub(super) struct Route {
    place: Offload,
    stream: bridge::Result<Option<Stream>>,
    /// [`Movable::finish_leaving`] is likely to be called soon.
    will_be_finished: bool,
}

impl Route {
    pub(super) fn new(place: Offload, device: Device, will_be_finished: bool) -> Self {
        Self {
            place,
            stream: device.current_stream(),
            will_be_finished,
        }
    }

    /// Starts the copy, and returns it with the storage, if that must outlive it.
    fn start(&self, storage: &Storage) -> Result<(Parked, Option<Transfer>)> {
        let Some(stream) = self.stream.clone()? else {
            let storage = storage.clone();
            let copy = Copy::Disk(Job::start(move || Spill::write(&storage)));
            return Ok((Parked { copy, stream: None }, None));
        };
        let host = Storage::allocate_pinned(storage.bytes())?;
        let transfer = Transfer::download(storage, &host, stream)?;
        let copy = if self.place == Offload::Disk {
            let wait = transfer.waiter();
            Copy::Disk(Job::start(move || {
                wait().and_then(|()| Spill::write(&host))
            }))
        } else {
            Copy::Host(host)
        };
        let resident = if self.will_be_finished {
            Some(transfer)
        } else {
            transfer.leave_to_allocator()?;
            None
        };
        let stream = Some(stream);
        Ok((Parked { copy, stream }, resident))
    }
}

impl Movable {
    pub(crate) fn new(storage: Storage) -> Arc<Self> {
        Arc::new(Self {
            id: storage.id(),
            state: Mutex::new(State::Here(storage)),
        })
    }

    /// The id that the storage had on its device.
    pub(crate) fn id(&self) -> StorageId {
        self.id
    }

    pub(crate) fn bytes(&self) -> usize {
        match &*self.state.lock() {
            State::Here(storage) => storage.bytes(),
            State::Away(away) => away.bytes,
        }
    }

    /// Whether it is on its device, and only the runtime owns it.
    pub(crate) fn is_here_and_unshared(&self) -> bool {
        matches!(&*self.state.lock(), State::Here(storage) if storage.is_unique())
    }

    pub(crate) fn device(&self) -> Device {
        match &*self.state.lock() {
            State::Here(storage) => storage.device(),
            State::Away(away) => away.device,
        }
    }

    /// The bytes on their device, ready for this thread's stream.
    pub(crate) fn get(&self) -> Result<Storage> {
        match &*self.state.lock() {
            State::Here(storage) => Ok(storage.clone()),
            State::Away(away) => {
                let resident = away.resident.clone().unwrap_or_else(|| away.fetch());
                resident.wait()?.storage()
            }
        }
    }

    pub(super) fn is_away(&self) -> bool {
        matches!(*self.state.lock(), State::Away(_))
    }

    /// Starts moving the storage if it has no other owner, and says whether it did.
    pub(super) fn leave(&self, route: &Route) -> bool {
        let state = &mut *self.state.lock();
        let storage = match state {
            State::Here(storage) if storage.is_unique() => storage,
            _ => return false,
        };
        let (parked, resident) = match unobserved(|| route.start(storage)) {
            Ok((parked, resident)) => (Ok(parked), resident),
            Err(fault) => (Err(fault), None),
        };
        *state = State::Away(Box::new(Away {
            device: storage.device(),
            bytes: storage.bytes(),
            parked,
            resident: resident.map(|transfer| Job::done(Ok(transfer))),
            is_leaving: true,
            _original: storage.downgrade(),
        }));
        true
    }

    /// Holds back the computation until the copy is done, and frees the device's bytes.
    pub(super) fn finish_leaving(&self) {
        self.if_away(|away| {
            if std::mem::take(&mut away.is_leaving) {
                away.resident = None;
            }
            if let Ok(Copy::Disk(spill)) = away.parked.as_ref().map(|parked| &parked.copy) {
                // Its error is for whoever wants the bytes.
                spill.wait().ok();
            }
        });
    }

    pub(super) fn prefetch(&self) {
        self.if_away(|away| {
            away.is_leaving = false;
            if away.resident.is_none() {
                away.resident = Some(away.fetch());
            }
        });
    }

    pub(super) fn forget_fetched(&self) {
        self.if_away(|away| away.resident = None);
    }

    fn if_away(&self, action: impl FnOnce(&mut Away)) {
        if let State::Away(away) = &mut *self.state.lock() {
            action(away);
        }
    }
}

impl Away {
    fn fetch(&self) -> Job<Transfer> {
        self.start_fetch()
            .unwrap_or_else(|fault| Job::done(Err(fault)))
    }

    fn start_fetch(&self) -> Result<Job<Transfer>> {
        let &Parked { ref copy, stream } = self.parked.as_ref().map_err(Clone::clone)?;
        // Here and not on the worker, so that the peak does not depend on timing.
        let allocate = || Storage::allocate(self.device, self.bytes);
        let target = match stream {
            Some(stream) => stream.scope(allocate)??,
            None => allocate()?,
        };
        Ok(match (copy, stream) {
            (Copy::Host(host), Some(stream)) => Job::done(Transfer::upload(host, &target, stream)),
            (Copy::Host(host), None) => Job::done(Ok(Transfer::finished(host.clone()))),
            (Copy::Disk(spill), _) => {
                let spill = spill.clone();
                Job::start(move || read_back(spill.wait()?, target, stream))
            }
        })
    }
}

fn read_back(spill: &Spill, target: Storage, stream: Option<Stream>) -> Result<Transfer> {
    let Some(stream) = stream else {
        spill.read(&target)?;
        return Ok(Transfer::finished(target));
    };
    let host = Storage::allocate_pinned(target.bytes())?;
    spill.read(&host)?;
    Transfer::upload(&host, &target, stream)
}
