//! The node of the graph whose backward runs a layer again.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, RawTensor, Rerun, ThreadState, attach_rerun, backward_from,
};

use super::first::Log;
use super::inputs::{Input, StandIn};
use super::output::Expected;
use super::second;
use super::trace::Trace;
use crate::base::error::{Error, Result};
use crate::base::site::Check;
use crate::engine::backward::reach_ledger;
use crate::storage::account::{Account, Alive};

thread_local!(static IS_RECOMPUTING: Cell<bool> = const { Cell::new(false) });

/// Whether your code is running an extra time: a reentrant layer's inside backward, or a tile's on
/// the few rows that show whether it can be tiled.
///
/// Use it to skip a side effect in Rust, such as advancing a counter. Writes to tensors need no
/// such care: they are taken back.
pub fn is_recomputing() -> bool {
    IS_RECOMPUTING.get()
}

/// Runs the user's code an extra time.
pub(crate) fn as_recomputing<T>(code: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_RECOMPUTING.set(self.0);
        }
    }
    let _restore = Restore(IS_RECOMPUTING.replace(true));
    code()
}

pub(super) struct Layer {
    pub(super) inputs: Vec<Input>,
    /// The inputs that it changes in place, which follow its outputs.
    pub(super) changed: Vec<usize>,
    pub(super) log: Log,
    pub(super) thread: ThreadState,
    pub(super) again: Box<dyn FnMut(Vec<Tensor>) -> Vec<Tensor> + Send>,
}

struct Node {
    account: Arc<Account>,
    is_checked: bool,
    /// One for each output that needs a gradient.
    expected: Vec<Expected>,
    layer: Arc<Mutex<Option<Layer>>>,
    _alive: Alive,
}

/// Gives the outputs that need a gradient one new node as their whole history.
pub(super) fn attach(
    account: Arc<Account>,
    check: Check,
    mut layer: Layer,
    inputs: &[Tensor],
    outputs: &[Tensor],
) -> Result<Vec<Tensor>> {
    let (mut results, mut tracked, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    let trace = std::mem::take(&mut layer.log.trace);
    for (index, output) in outputs.iter().enumerate() {
        if !output.requires_grad() {
            results.push(output.shallow_clone());
            continue;
        }
        let result = RawTensor::of(output).without_history()?;
        expected.push(Expected::of(index, output, &trace, check)?);
        tracked.push(result.shallow_clone());
        results.push(result);
    }
    layer.log.constants = trace.into_constants();
    account.row.figures.lock().has_saved |= !tracked.is_empty();
    let changed = layer.changed.clone();
    let layer = Arc::new(Mutex::new(Some(layer)));
    let node = Node {
        _alive: account.ledger.alive(),
        account,
        is_checked: check.is_full(),
        expected,
        layer: layer.clone(),
    };
    attach_rerun(Box::new(node), inputs, &tracked)?;
    // It copies no byte, and gives the caller's tensor the history of the change.
    for (index, result) in changed
        .iter()
        .zip(&results[results.len() - changed.len()..])
    {
        if result.requires_grad() {
            inputs[*index].shallow_clone().f_copy_(result)?;
        }
    }
    // The second run finds for itself what the layer did to its own saved tensors.
    if let Some(layer) = &mut *layer.lock() {
        for saved in &mut layer.log.saved {
            saved.version.renew();
        }
    }
    Ok(results)
}

impl Node {
    fn gradients(&self, layer: &mut Layer, gradients: &[Tensor]) -> Result<Vec<Tensor>> {
        let began = Instant::now();
        let (stand_ins, second) = layer.thread.scope(|| {
            let stand_ins = layer.inputs.iter().map(|input| input.stand_in(false));
            let stand_ins: Vec<StandIn> = stand_ins.collect::<Result<_>>()?;
            let given = |index: usize| stand_ins[index].given.shallow_clone();
            let inputs = Vec::from_iter((0..stand_ins.len()).map(given));
            let trace = Trace::new(&inputs, layer.log.constants.clone());
            let second = second::run(&mut layer.log, trace, || {
                let outputs = bridge::Error::catch(|| Ok(as_recomputing(|| (layer.again)(inputs))));
                let refuse = |error| Error::Refused(format!("running the layer again {error}"));
                let mut outputs = outputs.map_err(refuse)?;
                outputs.extend(layer.changed.iter().copied().map(given));
                // Taking the writes back may change an output's bytes, so they are compared now.
                for expected in &self.expected {
                    expected.compare_bytes(&outputs, &self.account, self.is_checked)?;
                }
                Ok(outputs)
            })?;
            Ok::<_, Error>((stand_ins, second))
        })??;
        let mut figures = self.account.row.figures.lock();
        figures.replay_time += began.elapsed();
        figures.is_compared |= self.is_checked;
        drop(figures);

        let outcome = self.backward_through(second.result, second.trace, gradients);
        second.shared_buffers.take_back()?;
        outcome?;
        (stand_ins.iter().map(|input| Ok(input.leaf.f_grad()?))).collect()
    }

    /// Runs backward through the second run's graph, if that is the first run's.
    fn backward_through(
        &self,
        outputs: Vec<Tensor>,
        trace: Trace,
        gradients: &[Tensor],
    ) -> Result<()> {
        let (mut roots, mut seeds) = (Vec::new(), Vec::new());
        for (expected, gradient) in self.expected.iter().zip(gradients) {
            let output = expected.compare_calls(&outputs, &trace)?;
            if gradient.defined() {
                roots.push(output.shallow_clone());
                seeds.push(gradient.shallow_clone());
            }
        }
        // An output that gets no gradient must not keep its memory through backward.
        drop((outputs, trace));
        if !roots.is_empty() {
            backward_from(&roots, &seeds)?;
        }
        Ok(())
    }
}

impl Rerun for Node {
    fn backward(&self, gradients: &[Tensor]) -> bridge::Result<Vec<Tensor>> {
        reach_ledger(&self.account.ledger);
        let mut layer = self.layer.lock();
        let outcome = layer
            .as_mut()
            .ok_or(Error::GraphFreed)
            .and_then(|layer| self.gradients(layer, gradients));
        outcome.map_err(|error| error.at(&self.account.site().place))
    }

    fn release(&self) {
        self.layer.lock().take();
    }

    fn refusal(&self) -> Option<String> {
        Some(Error::NeedsPlainBackward.at(&self.account.site().place).0)
    }
}
