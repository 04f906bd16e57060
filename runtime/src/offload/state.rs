//! Moves the optimiser's state to the host while the device is full, and back for the operators that use it.
//!
//! # Finding the state
//!
//! tch's optimiser does not show its tensors. But under a `peak` the runtime hears of its operators, which
//! run outside any region and with no grad mode. A storage is taken for state if such an operator makes it
//! as `zeros_like` or `clone` of a weight or a gradient, updates it in place from one, or computes it
//! element by element from other state. It stops being state for good once a forward or a backward uses it.
//! Weights and gradients themselves never move, because collectives keep raw pointers to them.
//!
//! # Moving it
//!
//! The optimiser still owns its tensors, so their storages stay, and only the bytes are taken out of them.
//! Each operator that the runtime hears of first gets its operands' bytes back. Any other access, as from
//! another thread, finds a storage that fails with [`AWAY`].
//!
//! The storage that was used *last* goes first. An optimiser goes through its state in the same order at
//! each step, so that is the one that it will need latest, and all that fits stays for good.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, Call, Dense, Device, RawTensor, Storage, StorageId, Stream, WeakStorage,
    is_grad_enabled, unobserved,
};

use super::host_buffer::{HostBuffer, Memory};
use super::place::SMALLEST_BYTES;
use super::warnings;
use crate::base::error::{Error, Result};
use crate::base::size::size;
use crate::base::trace::trace;
use crate::engine::setup::AfterOperator;
use crate::keep::allocator::capacity;
use crate::keep::evictable::{Holding, Reclaimable, Reclaimed, offer_reclaimable};
use crate::op::Operator;
use crate::step::census::Census;
use crate::storage::writes::{dense_operands, written};

const AWAY: &str = "tch-checkpoint has moved this tensor to the host, as part of the optimiser's state under \
                    `offload = \"host\"`. An operator on the training thread brings it back, so call \
                    `to_device(Device::Cpu)` on that thread before you save it, take its pointer, or give it to another thread";

/// Adam with AMSGrad has three tensors for each weight, and uses them in turn with its temporaries. So as
/// many as that, of those that were used last, go only if nothing else can.
const TENSORS_OF_A_WEIGHT: usize = 3 + TEMPORARIES;
/// Adam's step has two temporaries of a weight's size at a time.
const TEMPORARIES: usize = 2;
/// The optimiser's step also leaves this share of the device to fragmentation. With half as much, dry CUDA
/// showed allocations that failed and had to be tried again.
const MARGIN_SHARE: usize = 24;

static DEVICES: Mutex<Vec<Arc<DeviceState>>> = Mutex::new(Vec::new());
/// Whether there is any, which each operator asks first.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

struct DeviceState {
    device: Device,
    /// Nothing allocates on the device under this lock, and eviction only tries it.
    storages: Mutex<Storages>,
}

#[derive(Default)]
struct Storages {
    known: FxHashMap<StorageId, Known>,
    /// How many operators have used the state.
    uses: u64,
    /// What the device's allocator can have, once any state has had to move.
    capacity: Option<usize>,
}

struct Known {
    /// It keeps the id from being reused.
    storage: WeakStorage,
    role: Role,
}

enum Role {
    WeightOrGradient,
    /// An optimiser's operator has made it from a weight or a gradient of the same shape.
    Derived,
    State(State),
    /// It looked like state, and then a forward or a backward used it.
    InUse,
}

struct State {
    bytes: usize,
    last_use: u64,
    /// The stream of that use.
    stream: Stream,
    /// Each operator that is about to use it has a share in this.
    users: Arc<()>,
    on_host: Option<Arc<HostBuffer>>,
}

/// Starts looking for an optimiser's state on `device`, unless this libtorch could not move it.
pub(super) fn watch(device: Device) {
    let mut devices = DEVICES.lock();
    if device.is_cpu()
        || !Storage::can_take_bytes()
        || devices.iter().any(|known| known.device == device)
    {
        return;
    }
    let state = Arc::new(DeviceState {
        device,
        storages: Mutex::default(),
    });
    offer_reclaimable(
        device,
        Holding::Lasting,
        Arc::downgrade(&state) as Weak<dyn Reclaimable>,
    );
    devices.push(state);
    IS_WATCHING.store(true, Relaxed);
}

fn state_of(device: Device) -> Option<Arc<DeviceState>> {
    DEVICES
        .lock()
        .iter()
        .find(|known| known.device == device)
        .cloned()
}

/// Lists the weights and their gradients, which the optimiser is about to get.
pub(super) fn end_step(census: &Census) {
    if !IS_WATCHING.load(Relaxed) {
        return;
    }
    for state in DEVICES.lock().clone() {
        let known = &mut state.storages.lock().known;
        known.retain(|_, known| known.storage.upgrade().is_some());
    }
    for weight in census.trained_weights() {
        for tensor in [weight.grad(), weight]
            .iter()
            .filter(|tensor| Tensor::defined(tensor))
        {
            if let Some(dense) = RawTensor::of(tensor).dense()
                && let Some(state) = state_of(dense.device())
            {
                state
                    .storages
                    .lock()
                    .set_role(dense, Role::WeightOrGradient);
            }
        }
    }
}

/// Brings back the state that a call uses, and learns from the call once it has run.
pub(super) fn before_operator(
    operator: Option<&'static Operator>,
    call: &Call<'_>,
    is_outside: bool,
) -> bridge::Result<Option<AfterOperator>> {
    if !IS_WATCHING.load(Relaxed) {
        return Ok(None);
    }
    let is_optimising = is_outside && !is_grad_enabled();
    let (mut shares, mut source) = (Vec::new(), None);
    let mut reads_state = false;
    for tensor in dense_operands(call) {
        let Some(state) = state_of(tensor.device()) else {
            continue;
        };
        let used = state
            .prepare(tensor, is_outside)
            .map_err(|error| error.at("the optimiser's state"))?;
        if is_optimising && (used.is_some() || state.storages.lock().is_from_a_weight(tensor)) {
            reads_state |= used.is_some();
            source = Some((state, tensor.layout()));
        }
        shares.extend(used);
    }
    let (Some(operator), Some((state, layout))) = (operator, source) else {
        return Ok((!shares.is_empty())
            .then(|| Box::new(move |_: &Call<'_>| drop(shares)) as AfterOperator));
    };
    let makes_state = matches!(operator.name, "zeros_like" | "full_like" | "clone");
    if makes_state {
        state.leave_room(layout.bytes());
    }
    let makes_state = makes_state || (reads_state && operator.is_pointwise);
    Ok(Some(Box::new(move |call| {
        let storages = &mut state.storages.lock();
        let is_alike = |tensor: &Dense<'_>| {
            tensor.device() == state.device && tensor.layout().sizes() == layout.sizes()
        };
        for (_, target) in written(operator, call).filter(|(_, target)| is_alike(target)) {
            storages.add_state(target);
        }
        for result in call.results().filter_map(RawTensor::dense).filter(is_alike) {
            if makes_state {
                storages.add_state(result);
            } else if operator.is_pointwise && !storages.known.contains_key(&result.storage_id()) {
                storages.set_role(result, Role::Derived);
            }
        }
        drop(shares);
    })))
}

impl Storages {
    /// State whose bytes are away keeps its role until they are back.
    fn set_role(&mut self, tensor: Dense<'_>, role: Role) {
        if self
            .state_mut(tensor.storage_id())
            .is_none_or(|state| state.on_host.is_none())
        {
            self.known.insert(
                tensor.storage_id(),
                Known {
                    storage: tensor.storage().downgrade(),
                    role,
                },
            );
        }
    }

    fn state_mut(&mut self, id: StorageId) -> Option<&mut State> {
        match &mut self.known.get_mut(&id)?.role {
            Role::State(state) => Some(state),
            _ => None,
        }
    }

    fn is_from_a_weight(&self, tensor: Dense<'_>) -> bool {
        let role = self
            .known
            .get(&tensor.storage_id())
            .map(|known| &known.role);
        matches!(role, Some(Role::WeightOrGradient | Role::Derived))
    }

    /// Takes a storage for state, unless it has another role.
    fn add_state(&mut self, tensor: Dense<'_>) {
        let bytes = tensor.storage().bytes();
        let is_new = !self.known.contains_key(&tensor.storage_id()) && !tensor.is_parameter();
        if is_new
            && bytes >= SMALLEST_BYTES
            && let Ok(Some(stream)) = tensor.device().current_stream()
        {
            self.uses += 1;
            let state = State {
                bytes,
                last_use: self.uses,
                stream,
                users: Arc::default(),
                on_host: None,
            };
            self.set_role(tensor, Role::State(state));
        }
    }

    fn states(&self) -> impl Iterator<Item = (StorageId, &WeakStorage, &State)> {
        self.known
            .iter()
            .filter_map(|(id, known)| match &known.role {
                Role::State(state) => Some((*id, &known.storage, state)),
                _ => None,
            })
    }

    /// The state that is to leave the device next.
    fn next_to_move(&self) -> Option<(StorageId, Storage)> {
        let resident = self.states().filter(|(_, _, state)| {
            state.on_host.is_none() && Arc::strong_count(&state.users) == 1
        });
        let mut alive = Vec::from_iter(
            resident
                .filter_map(|(id, storage, state)| Some((state.last_use, id, storage.upgrade()?))),
        );
        alive.sort_unstable_by_key(|(last_use, ..)| *last_use);
        let index = alive.len().saturating_sub(TENSORS_OF_A_WEIGHT + 1);
        alive
            .into_iter()
            .nth(index)
            .map(|(_, id, storage)| (id, storage))
    }
}

impl DeviceState {
    /// If an operand is state, has its bytes on the device, and returns a share that keeps them there.
    fn prepare(&self, tensor: Dense<'_>, is_outside: bool) -> Result<Option<Arc<()>>> {
        let (id, mut storages) = (tensor.storage_id(), self.storages.lock());
        let uses = storages.uses + 1;
        let Some(state) = storages.state_mut(id) else {
            return Ok(None);
        };
        state.last_use = uses;
        state.stream = self.device.current_stream()?.unwrap_or(state.stream);
        let (share, stream, on_host) = (state.users.clone(), state.stream, state.on_host.clone());
        storages.uses = uses;
        drop(storages);

        if let Some(buffer) = on_host {
            self.leave_room(buffer.bytes());
            trace!("fetch {} of the optimiser's state", size(buffer.bytes()));
            let target = Storage::allocate(self.device, buffer.bytes())?;
            let bytes = unobserved(|| buffer.upload(&target, stream)?.storage())?;
            // Another training thread may have fetched it meanwhile.
            let mut storages = self.storages.lock();
            if let Some(state) = storages
                .state_mut(id)
                .filter(|state| state.on_host.is_some())
            {
                tensor.storage().put_bytes_back(&bytes)?;
                state.on_host = None;
            }
        }
        if !is_outside {
            self.storages.lock().set_role(tensor, Role::InUse);
        }
        Ok(Some(share))
    }

    /// Once the device has proved too small, moves other state to make room for `bytes` and for the
    /// optimiser's temporaries. An allocation that fails would do that too, but makes the host wait.
    fn leave_room(&self, bytes: usize) {
        let storages = &mut *self.storages.lock();
        let Some(capacity) = storages.capacity else {
            return;
        };
        let largest = storages
            .states()
            .map(|(_, _, state)| state.bytes)
            .max()
            .unwrap_or(0);
        let wanted = bytes + TEMPORARIES * largest + capacity / MARGIN_SHARE;
        let is_short = || {
            self.device
                .usage()
                .is_ok_and(|usage| usage.current + wanted > capacity)
        };
        while is_short() && matches!(self.move_one(storages), Reclaimed::Bytes(_)) {}
    }

    fn move_one(&self, storages: &mut Storages) -> Reclaimed {
        let Some((id, storage)) = storages.next_to_move() else {
            return Reclaimed::Nothing;
        };
        let Some(state) = storages.state_mut(id) else {
            return Reclaimed::Nothing;
        };
        let buffer = match unobserved(|| take_to_host(&storage, state.stream)) {
            Ok(buffer) => buffer,
            Err(cause) => {
                warnings::of_staying_state(&cause);
                return Reclaimed::NoRoom;
            }
        };
        trace!("offload {} of the optimiser's state", size(storage.bytes()));
        state.on_host = Some(Arc::new(buffer));
        if storages.capacity.is_none() {
            storages.capacity = capacity(self.device).ok();
        }
        Reclaimed::Bytes(storage.bytes())
    }
}

/// The bytes are taken before they are copied, so that no other thread's write can be lost.
fn take_to_host(storage: &Storage, stream: Stream) -> Result<HostBuffer> {
    let (buffer, _) = HostBuffer::reserve(stream.device, storage.bytes(), Memory::Pinned)?;
    let bytes = storage.take_bytes(AWAY)?;
    match buffer.download(&bytes, stream) {
        Ok(_transfer) => Ok(buffer),
        Err(error) => storage
            .put_bytes_back(&bytes)
            .map_err(Error::from)
            .and(Err(error)),
    }
}

impl Reclaimable for DeviceState {
    fn reclaim(&self) -> Reclaimed {
        match self.storages.try_lock() {
            Some(mut storages) => self.move_one(&mut storages),
            None => Reclaimed::Nothing,
        }
    }
}
