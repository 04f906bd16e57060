//! What a layer's first run reads, draws and saves: all that its second run must start from.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, Call, Dense, Device, RandomState, RawTensor, Saved, StorageId, WeakStorage,
};

use super::errors::NOT_AN_OUTPUT;
use super::trace::{Constants, Trace};
use crate::base::error::Result;
use crate::engine::context::Interceptor;
use crate::engine::saved::SavedVersion;
use crate::op::{Access, Draws, Operator};
use crate::storage::account::Account;
use crate::storage::tracked::{HeldVersion, TrackedStorage};
use crate::storage::writes::protect;
use crate::tape::random::Randomness;

pub(super) struct FirstRun {
    pub(super) account: Arc<Account>,
    pub(super) log: Mutex<Log>,
}

#[derive(Default)]
pub(super) struct Log {
    /// The storages that the layer made. The handles keep their ids from being reused.
    made: FxHashMap<StorageId, WeakStorage>,
    /// The older storages that the layer read.
    pub(super) read: FxHashMap<StorageId, ReadStorage>,
    /// On the CPU, each random operator draws from a generator of its own.
    pub(super) draws: Vec<(&'static str, Randomness)>,
    /// An accelerator's kernels take no generator, so the second run borrows the default one.
    pub(super) generators: Vec<Generator>,
    /// How many calls of [`RECURRENCE`] there have been.
    recurrences: usize,
    pub(super) seedings: Vec<Seeding>,
    pub(super) saved: Vec<SavedTensor>,
    /// The older storages that the layer wrote to before it read them.
    scratch: FxHashSet<StorageId>,
    pub(super) trace: Trace,
    /// All that the second run needs of the trace.
    pub(super) constants: Constants,
}

pub(super) struct ReadStorage {
    /// The storage as the layer found it.
    pub(super) held: HeldVersion,
    /// A gradient goes to it.
    pub(super) is_trained: bool,
}

/// A tensor that the plain run would have saved, and would refuse to use once it has changed.
pub(super) struct SavedTensor {
    /// This lives for as long as backward could reach the tensor.
    token: Weak<()>,
    pub(super) version: SavedVersion,
    pub(super) shape: Vec<i64>,
    /// Its storage, if the layer fills that itself. Other layers may then use it in between, as when
    /// each copies its weight into one shared buffer.
    pub(super) scratch: Option<StorageId>,
}

/// An accelerator's default generator before and after the layer, and how many calls drew from it.
pub(super) struct Generator {
    pub(super) start: RandomState,
    pub(super) end: RandomState,
    pub(super) draws: usize,
}

/// cuDNN's LSTM and GRU.
pub(super) const RECURRENCE: &str = "_cudnn_rnn";

/// Before the first [`RECURRENCE`] after a `manual_seed`, libtorch draws a seed for cuDNN's dropout. The
/// second run finds that done, so it must skip the draw to give later operators the same numbers.
pub(super) struct Seeding {
    /// How many recurrences came before the one that it was for.
    pub(super) recurrence: usize,
    /// The generator after it, and that generator's count of draws by then.
    pub(super) state: RandomState,
    pub(super) draws: usize,
}

/// How a call's draws are repeated on the CPU. A custom operator may draw without saying so.
pub(super) fn draws_on_cpu(operator: &Operator) -> Draws {
    match operator.draws {
        Draws::Never if operator.name.contains("::") => Draws::FromDefaultGenerator,
        draws => draws,
    }
}

/// Keeps the bytes that a kernel leaves alone from making a difference between the two runs.
pub(super) fn zero_gaps(operator: &Operator, call: &mut Call<'_>) {
    let is_dense = call.operands().all(|(_, tensor)| tensor.dense().is_some());
    if operator.may_leave_gaps && is_dense {
        call.zero_allocations();
    }
}

impl FirstRun {
    pub(super) fn new(account: Arc<Account>, inputs: &[Tensor]) -> Result<Arc<Self>> {
        let mut log = Log {
            trace: Trace::new(inputs, Constants::default()),
            ..Log::default()
        };
        for input in inputs {
            let Some(input) = RawTensor::of(input).dense() else {
                continue;
            };
            log.read(input, &account, false)?;
            log.generator(input.device())?;
        }
        let log = Mutex::new(log);
        Ok(Arc::new(Self { account, log }))
    }

    /// The log, of which only the saved tensors that backward could reach remain.
    pub(super) fn finish(&self) -> Result<Log> {
        let mut log = std::mem::take(&mut *self.log.lock());
        log.made = FxHashMap::default();
        log.saved.retain(|saved| saved.token.strong_count() > 0);
        for generator in &mut log.generators {
            generator.end = generator.start.device().random_state()?;
        }
        Ok(log)
    }

    fn log(&self, operator: &'static Operator, call: &mut Call<'_>) -> Result<()> {
        let device = call.device().unwrap_or(Device::CPU);
        if operator.hides_draws_on(device) {
            call.look_inside();
            return Ok(());
        }
        let log = &mut *self.log.lock();
        log.read_operands(operator, call, &self.account)?;
        let origin = log.trace.before(operator, call, device)?;
        zero_gaps(operator, call);
        protect(operator, call, |_| false)?;
        let draws = draws_on_cpu(operator);
        if draws != Draws::Never && device.is_cpu() {
            let randomness = Randomness::run(draws, device, call)?;
            log.draws
                .push((operator.name, randomness.unwrap_or(Randomness::None)));
        } else if let Some(generator) = log.generator(device)? {
            generator.draws += usize::from(operator.draws != Draws::Never);
        }
        call.run();
        log.trace.after(operator, call, origin);
        if operator.name == RECURRENCE {
            log.recurrences += 1;
        }
        // cuDNN makes its dropout's state once, and the second run must find it as it was then.
        if operator.name == "_cudnn_init_dropout_state" {
            return log.note_seeding(call);
        }
        for tensor in call.results().filter_map(RawTensor::dense) {
            if !log.read.contains_key(&tensor.storage_id()) {
                log.made
                    .insert(tensor.storage_id(), tensor.storage().downgrade());
            }
        }
        Ok(())
    }
}

impl Log {
    fn read_operands(
        &mut self,
        operator: &Operator,
        call: &Call<'_>,
        account: &Arc<Account>,
    ) -> Result<()> {
        let mut filled = Vec::new();
        for (argument, tensor) in call.operands() {
            let Some(tensor) = tensor.dense() else {
                continue;
            };
            match operator.access(argument) {
                Access::Shape => {}
                Access::Fill | Access::Out => filled.push(tensor),
                _ => self.read(tensor, account, tensor.is_parameter())?,
            }
        }
        for tensor in filled {
            let (id, storage) = (tensor.storage_id(), tensor.storage());
            let is_unseen = !self.made.contains_key(&id) && !self.read.contains_key(&id);
            if is_unseen && !tensor.is_parameter() && !tensor.has_history() {
                self.scratch.insert(id);
                // None of its old bytes can matter, so they need no copy.
                if tensor.layout().covers(storage.bytes()) {
                    self.made.insert(id, storage.downgrade());
                }
            }
            self.read(tensor, account, tensor.is_parameter())?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        tensor: Dense<'_>,
        account: &Arc<Account>,
        is_parameter: bool,
    ) -> Result<()> {
        if self.made.contains_key(&tensor.storage_id()) {
            return Ok(());
        }
        match self.read.entry(tensor.storage_id()) {
            Entry::Occupied(known) => known.into_mut().is_trained |= is_parameter,
            Entry::Vacant(vacant) => {
                let tracked = TrackedStorage::of(tensor);
                if tensor.has_history() {
                    tracked.mark_as_activation();
                }
                // Without this, a region's check would take an earlier raw write for a later one.
                tracked.verify()?;
                let (held, _) = tracked.hold(&tensor.storage(), account);
                vacant.insert(ReadStorage {
                    held,
                    is_trained: is_parameter,
                });
            }
        }
        Ok(())
    }

    fn note_seeding(&mut self, call: &Call<'_>) -> Result<()> {
        for dropout_state in call.results().filter_map(RawTensor::dense) {
            let device = dropout_state.device();
            let draws = self.generator(device)?.map_or(0, |it| it.draws);
            self.seedings.push(Seeding {
                recurrence: self.recurrences,
                state: device.random_state()?,
                draws,
            });
        }
        Ok(())
    }

    /// The entry for an accelerator's generator, which is made at the first call. The CPU has none.
    fn generator(&mut self, device: Device) -> Result<Option<&mut Generator>> {
        let is_its = |generator: &Generator| generator.start.device() == device;
        if !device.is_cpu() && !self.generators.iter().any(is_its) {
            let start = device.random_state()?;
            self.generators.push(Generator {
                end: start.clone(),
                start,
                draws: 0,
            });
        }
        Ok(self
            .generators
            .iter_mut()
            .find(|generator| is_its(generator)))
    }
}

impl Interceptor for FirstRun {
    fn observe(&self, operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()> {
        self.log(operator, call)
            .map_err(|error| error.at(&self.account.site().place))
    }

    fn is_packing(&self) -> bool {
        true
    }

    fn pack(&self, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
        let (token, log) = (Arc::new(()), &mut *self.log.lock());
        let storage = tensor.dense().map(Dense::storage_id);
        log.saved.push(SavedTensor {
            token: Arc::downgrade(&token),
            version: SavedVersion::new(tensor.version()),
            shape: tensor.shape(),
            scratch: storage.filter(|storage| log.scratch.contains(storage)),
        });
        Ok(Box::new(Unsaved {
            place: &self.account.site().place,
            _token: token,
        }))
    }
}

/// Grad mode stays on, since some kernels depend on it, but the graph saves nothing and goes.
struct Unsaved {
    place: &'static str,
    _token: Arc<()>,
}

impl Saved for Unsaved {
    fn unpack(&self) -> bridge::Result<Tensor> {
        Err(NOT_AN_OUTPUT.at(self.place))
    }
}
