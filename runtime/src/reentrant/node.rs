//! The node of the graph whose backward runs a layer again.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, RawTensor, Rerun, ThreadState, attach_rerun, backward_from,
};

use super::errors::NEEDS_PLAIN_BACKWARD;
use super::first::Log;
use super::inputs::Input;
use super::output::Expected;
use super::region::ReentrantRegion;
use super::second;
use super::trace::Trace;
use crate::base::error::{Error, Result};
use crate::engine::backward::reach_step;
use crate::engine::recomputing::as_recomputing;
use crate::step::LiveGraph;

/// All that it takes to run a layer again.
pub(super) struct Layer {
    pub(super) inputs: Vec<Input>,
    /// The inputs that it changes in place, which follow its outputs.
    pub(super) changed: Vec<usize>,
    pub(super) log: Log,
    pub(super) thread: ThreadState,
    pub(super) again: Box<dyn FnMut(Vec<Tensor>) -> Vec<Tensor> + Send>,
}

struct Node {
    region: ReentrantRegion,
    /// One for each output that needs a gradient.
    expected: Vec<Expected>,
    /// This is emptied when autograd frees the graph.
    layer: Arc<Mutex<Option<Layer>>>,
    _live_graph: LiveGraph,
}

/// Gives the outputs that need a gradient one new node as their whole history.
pub(super) fn attach(
    region: ReentrantRegion,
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
        expected.push(Expected::of(index, output, &trace, region.check)?);
        tracked.push(result.shallow_clone());
        results.push(result);
    }
    layer.log.constants = trace.into_constants();
    if !tracked.is_empty() {
        region.site.note_saved();
    }
    let changed = layer.changed.clone();
    let layer = Arc::new(Mutex::new(Some(layer)));
    let node = Node {
        _live_graph: region.step.add_graph(),
        region,
        expected,
        layer: layer.clone(),
    };
    attach_rerun(Box::new(node), inputs, &tracked)?;
    // Each of these copies is onto the same bytes. It gives the caller's tensor the history of the change.
    let changed_results = &results[results.len() - changed.len()..];
    for (index, result) in changed.iter().zip(changed_results) {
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
            let mut stand_ins = Vec::new();
            for input in &layer.inputs {
                stand_ins.push(input.for_second_run()?);
            }
            let given = |index: usize| stand_ins[index].given.shallow_clone();
            let inputs = Vec::from_iter((0..stand_ins.len()).map(given));
            let trace = Trace::new(&inputs, layer.log.constants.clone());
            let second = second::run(&mut layer.log, trace, || {
                let outputs = bridge::Error::catch(|| Ok(as_recomputing(|| (layer.again)(inputs))));
                let refuse = |error| Error::other(format!("running the layer again {error}"));
                let mut outputs = outputs.map_err(refuse)?;
                outputs.extend(layer.changed.iter().copied().map(given));
                // Taking the writes back may change an output's bytes, so they are compared now.
                for expected in &self.expected {
                    expected.compare_bytes(&outputs, &self.region)?;
                }
                Ok(outputs)
            })?;
            Ok::<_, Error>((stand_ins, second))
        })??;
        self.region.site.row().note_replay_time(began.elapsed());
        if self.region.check.is_full() {
            self.region.site.note_checked_in_full();
        }

        let outcome = self.backward_through(second.result, second.trace, gradients);
        second.shared_buffers.take_back()?;
        outcome?;
        let mut input_gradients = Vec::new();
        for stand_in in stand_ins {
            input_gradients.push(stand_in.leaf.f_grad()?);
        }
        Ok(input_gradients)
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
        reach_step(&self.region.step);
        let outcome = match &mut *self.layer.lock() {
            Some(layer) => self.gradients(layer, gradients),
            None => Err(Error::GraphFreed),
        };
        outcome.map_err(|error| error.at(self.region.place()))
    }

    fn release(&self) {
        self.layer.lock().take();
    }

    fn refusal(&self) -> Option<String> {
        Some(NEEDS_PLAIN_BACKWARD.at(self.region.place()).0)
    }
}
