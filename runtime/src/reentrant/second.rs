//! A layer's second run, which finds all as the first did, and leaves all as it found it.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tch_checkpoint_bridge::{
    self as bridge, Call, Device, RawTensor, Saved, Storage, StorageId, WeakStorage, unobserved,
};

use super::errors::RERUN_DIFFERS;
use super::first::{Generator, Log, RECURRENCE, draws_on_cpu, zero_gaps};
use super::trace::Trace;
use crate::base::error::{Error, Result};
use crate::engine::context::Interceptor;
use crate::engine::guard::intercept;
use crate::op::{Access, Draws, Operator};
use crate::storage::writes::{overwrite, written};
use crate::tape::random::lend_default_generators;

struct SecondRun(Mutex<Progress>);

#[derive(Default)]
struct Progress {
    first: Log,
    trace: Trace,
    /// Each storage that the run made or wrote to, with its old bytes if it is older than the run.
    storages: FxHashMap<StorageId, (WeakStorage, Option<Storage>)>,
    /// Whether a gradient goes to each storage that both runs read.
    is_trained: FxHashMap<StorageId, bool>,
    draws_on_cpu: usize,
    draws_elsewhere: FxHashMap<Device, usize>,
    recurrences: usize,
}

/// What a second run gives.
pub(super) struct Outcome<T> {
    pub(super) result: T,
    pub(super) trace: Trace,
    pub(super) shared_buffers: Writes,
}

/// Writes that are yet to be taken back: each storage, with its old bytes.
#[derive(Default)]
pub(super) struct Writes(Vec<(Storage, Storage)>);

impl Writes {
    pub(super) fn take_back(self) -> Result<()> {
        for (storage, old) in self.0 {
            overwrite(&storage, &old)?;
        }
        Ok(())
    }
}

/// Calls `layer`, and takes back all that it wrote, except to the buffers that it shares with other
/// layers. Its backward reads those, so the caller takes them back after that.
pub(super) fn run<T>(
    first: &mut Log,
    trace: Trace,
    layer: impl FnOnce() -> Result<T>,
) -> Result<Outcome<T>> {
    let shared = shared_buffers(first)?;
    let mut states = Vec::new();
    for generator in &first.generators {
        states.push(generator.start.device().random_state()?);
    }
    states.push(Device::CPU.random_state()?);
    let run = Arc::new(SecondRun(Mutex::new(Progress {
        first: std::mem::take(first),
        trace,
        ..Progress::default()
    })));
    let mut result = run.call(layer);
    let state = std::mem::take(&mut *run.0.lock());
    *first = state.first;
    for saved in &mut first.saved {
        saved.version.renew();
    }
    let mut trained = state.is_trained.iter();
    let trains_the_same = trained.all(|(id, is_trained)| first.read[id].is_trained == *is_trained);
    if result.is_ok() && !trains_the_same {
        result = Err(RERUN_DIFFERS);
    }

    let (mut now, mut shared_buffers) = (Writes::default(), Writes::default());
    for (id, (storage, old)) in state.storages {
        let write = storage.upgrade().zip(old);
        if result.is_ok() && shared.contains(&id) {
            shared_buffers.0.extend(write);
        } else {
            now.0.extend(write);
        }
    }
    now.take_back()?;
    // A generator is freshly seeded only if the layer called `manual_seed`, which is taken back too.
    for state in states {
        if state.device().is_freshly_seeded()? && state.device().random_state()? != state {
            state.restore()?;
        }
    }
    Ok(Outcome {
        result: result?,
        trace: state.trace,
        shared_buffers,
    })
}

/// The saved storages that the layer fills, and that something else has written since. Any other
/// saved tensor that has changed is an error, as it is in the plain run.
fn shared_buffers(first: &Log) -> Result<FxHashSet<StorageId>> {
    let mut shared = FxHashSet::default();
    for saved in &first.saved {
        if let Err(changed) = saved.version.check(&saved.shape) {
            shared.insert(saved.scratch.ok_or(changed)?);
        }
    }
    Ok(shared)
}

impl SecondRun {
    fn call<T>(self: &Arc<Self>, layer: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut state = self.0.lock();
        state.rewind()?;
        let starts = Vec::from_iter(
            state
                .used_generators()
                .map(|generator| generator.start.clone()),
        );
        drop(state);
        lend_default_generators(&starts, || {
            let outputs = intercept(self.clone()).end(layer())?;
            let state = self.0.lock();
            for generator in state.used_generators() {
                let device = generator.start.device();
                if state.draws_elsewhere.get(&device) == Some(&generator.draws)
                    && device.random_state()? != generator.end
                {
                    let operator = "the layer";
                    return Err(Error::GeneratorShared { operator });
                }
            }
            Ok(outputs)
        })
    }

    fn repeat(&self, operator: &'static Operator, call: &mut Call<'_>) -> Result<()> {
        let device = call.device().unwrap_or(Device::CPU);
        if operator.hides_draws_on(device) {
            call.look_inside();
            return Ok(());
        }
        let state = &mut *self.0.lock();
        for (argument, tensor) in call.operands() {
            if operator.access(argument) != Access::Shape
                && let Some(tensor) = tensor.dense()
                && state.first.read.contains_key(&tensor.storage_id())
            {
                *state.is_trained.entry(tensor.storage_id()).or_default() |= tensor.is_parameter();
            }
        }
        for (_, tensor) in written(operator, call) {
            state.back_up(&tensor.storage())?;
        }
        let origin = state.trace.before(operator, call, device)?;
        zero_gaps(operator, call);
        if operator.name == RECURRENCE {
            state.skip_seeding()?;
        }
        if device.is_cpu() && draws_on_cpu(operator) != Draws::Never {
            state.draw(operator, call)?;
        } else if operator.draws != Draws::Never {
            *state.draws_elsewhere.entry(device).or_default() += 1;
        }
        call.run();
        state.trace.after(operator, call, origin);
        for tensor in call.results().filter_map(RawTensor::dense) {
            let made = || (tensor.storage().downgrade(), None);
            if !state.first.read.contains_key(&tensor.storage_id()) {
                state
                    .storages
                    .entry(tensor.storage_id())
                    .or_insert_with(made);
            }
        }
        Ok(())
    }
}

impl Progress {
    /// The accelerators' generators from which the first run drew.
    fn used_generators(&self) -> impl Iterator<Item = &Generator> {
        let generators = self.first.generators.iter();
        generators.filter(|generator| generator.start != generator.end)
    }

    /// Gives each storage that has changed since the first run read it its old bytes.
    fn rewind(&mut self) -> Result<()> {
        let mut changed = Vec::new();
        for read in self.first.read.values() {
            let version = &read.held.version;
            if !version.is_current()
                && let Some(storage) = version.tracked.storage()
            {
                changed.push((storage, unobserved(|| read.held.read())?));
            }
        }
        for (storage, old) in changed {
            self.back_up(&storage)?;
            overwrite(&storage, &old.ok_or(RERUN_DIFFERS)?)?;
        }
        Ok(())
    }

    /// If the first run seeded cuDNN's dropout for the next recurrence, moves the generator past that.
    fn skip_seeding(&mut self) -> Result<()> {
        for seeding in &self.first.seedings {
            if seeding.recurrence == self.recurrences {
                seeding.state.restore()?;
                self.draws_elsewhere
                    .insert(seeding.state.device(), seeding.draws);
            }
        }
        self.recurrences += 1;
        Ok(())
    }

    fn back_up(&mut self, storage: &Storage) -> Result<()> {
        if let Entry::Vacant(vacant) = self.storages.entry(storage.id()) {
            vacant.insert((storage.downgrade(), Some(storage.duplicate()?)));
        }
        Ok(())
    }

    /// Runs a call with the draws of the first run's next call of its operator.
    fn draw(&mut self, operator: &'static Operator, call: &mut Call<'_>) -> Result<()> {
        let rest = &self.first.draws[self.draws_on_cpu..];
        let skipped = rest.iter().position(|(name, _)| *name == operator.name);
        let skipped = skipped.ok_or(RERUN_DIFFERS)?;
        self.draws_on_cpu += skipped + 1;
        rest[skipped].1.replay(operator.name, |generator| {
            if let Some(generator) = generator {
                call.draw_from(generator)?;
            }
            call.run();
            Ok(())
        })
    }
}

impl Interceptor for SecondRun {
    fn observe(&self, operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()> {
        self.repeat(operator, call)
            .map_err(|error| bridge::Error(error.to_string()))
    }

    fn is_packing(&self) -> bool {
        false
    }

    fn pack(&self, _: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
        Err(bridge::Error("a second run saves its own tensors".into()))
    }
}
