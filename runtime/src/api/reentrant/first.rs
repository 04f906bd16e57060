//! What a layer's first run reads, draws and saves: all that its second run must start from.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, Call, Dense, Device, RandomState, RawTensor, Saved, StorageId, WeakStorage,
};

use crate::base::fault::{Fault, Result};
use crate::base::operator::{Access, Draws, Operator};
use crate::engine::context::Interceptor;
use crate::engine::saved::SavedVersion;
use crate::record::random::Randomness;
use crate::store::buffer::{Buffer, Hold};
use crate::store::ledger::Account;
use crate::store::writes::protect;

pub(super) struct FirstRun {
    pub(super) account: Arc<Account>,
    pub(super) log: Mutex<Log>,
}

#[derive(Default)]
pub(super) struct Log {
    /// The handles keep the ids from being reused.
    made: FxHashMap<StorageId, WeakStorage>,
    /// Each older storage as the layer found it, with whether a gradient went to it.
    pub(super) read: FxHashMap<StorageId, (Hold, bool)>,
    /// On the CPU, each random operator draws from a generator of its own.
    pub(super) draws: Vec<(&'static str, Randomness)>,
    /// An accelerator's kernels take no generator, so the second run borrows the default one.
    pub(super) generators: Vec<Generator>,
    pub(super) saved: Vec<(Weak<()>, SavedVersion, Vec<i64>)>,
}

pub(super) struct Generator {
    pub(super) start: RandomState,
    pub(super) end: RandomState,
    pub(super) draws: usize,
}

/// How a call's draws are repeated on the CPU. A custom operator may draw without saying so.
pub(super) fn draws_on_cpu(operator: &Operator) -> Draws {
    match operator.draws {
        Draws::Never if operator.name.contains("::") => Draws::FromDefaultGenerator,
        draws => draws,
    }
}

impl FirstRun {
    pub(super) fn new(account: Arc<Account>, inputs: &[Tensor]) -> Result<Arc<Self>> {
        let mut log = Log::default();
        for input in inputs
            .iter()
            .filter_map(|input| RawTensor::of(input).dense())
        {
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
        log.saved.retain(|(token, ..)| token.strong_count() > 0);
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
        for (argument, tensor) in call.operands() {
            if let Some(tensor) = tensor
                .dense()
                .filter(|_| operator.access(argument) != Access::Shape)
            {
                log.read(tensor, &self.account, tensor.is_parameter())?;
            }
        }
        protect(operator, call, |_| false)?;
        let draws = draws_on_cpu(operator);
        if draws != Draws::Never && device.is_cpu() {
            let randomness = Randomness::run(draws, device, call)?;
            (log.draws).push((operator.name, randomness.unwrap_or(Randomness::None)));
        } else if let Some(generator) = log.generator(device)? {
            generator.draws += usize::from(operator.draws != Draws::Never);
        }
        call.run();
        // cuDNN makes its dropout's state once, and the second run must find it as it was then.
        let results = call
            .results()
            .filter(|_| operator.name != "_cudnn_init_dropout_state");
        for tensor in results.filter_map(RawTensor::dense) {
            if !log.read.contains_key(&tensor.storage_id()) {
                (log.made).insert(tensor.storage_id(), tensor.storage().downgrade());
            }
        }
        Ok(())
    }
}

impl Log {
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
            Entry::Occupied(known) => known.into_mut().1 |= is_parameter,
            Entry::Vacant(vacant) => {
                let buffer = Buffer::of(tensor);
                if tensor.has_history() {
                    buffer.mark_as_activation();
                }
                // Else a region's check would take an earlier raw write for a later one.
                buffer.verify()?;
                vacant.insert((buffer.hold(&tensor.storage(), account).0, is_parameter));
            }
        }
        Ok(())
    }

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
        (self.log(operator, call)).map_err(|fault| fault.at(&self.account.site().place))
    }

    fn is_packing(&self) -> bool {
        true
    }

    fn pack(&self, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
        let (token, version) = (Arc::new(()), SavedVersion::new(tensor.version()));
        (self.log.lock().saved).push((Arc::downgrade(&token), version, tensor.shape()));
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
        Err(Fault::NotAnOutput.at(self.place))
    }
}
