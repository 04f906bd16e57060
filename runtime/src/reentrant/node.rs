//! The node of the graph whose backward runs a layer again.

use std::cell::Cell;
use std::time::Instant;

use parking_lot::Mutex;
use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, RawTensor, Rerun, attach_rerun, backward_from, unobserved,
};

use super::UndoLog;
use super::start::Start;
use crate::fault::{Fault, Result};
use crate::region::Region;
use crate::step::Account;
use crate::tape::{Check, Fingerprint, lend_default_generators};
use crate::thread::{self, Activity};

thread_local!(static IS_RECOMPUTING: Cell<bool> = const { Cell::new(false) });

/// Whether a reentrant layer's code is running for the second time, inside backward.
///
/// Use it to skip a side effect in Rust, such as advancing a counter. Writes to tensors need no
/// such care: they are taken back.
pub fn is_recomputing() -> bool {
    IS_RECOMPUTING.get()
}

type Again = Box<dyn FnMut(Vec<Tensor>) -> Vec<Tensor> + Send>;

/// Gives the outputs that need a gradient one new node as their whole history.
pub(super) fn attach(
    region: &Region,
    start: Start,
    again: Again,
    inputs: &[Tensor],
    outputs: &[Tensor],
) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let (mut tracked, mut expected) = (Vec::new(), Vec::new());
    for (index, output) in outputs.iter().enumerate() {
        if !(output.defined() && output.requires_grad()) {
            results.push(output.shallow_clone());
            continue;
        }
        let result = RawTensor::of(output).without_history()?;
        let is_checked = region.check == Check::Everything;
        let fingerprint = whole_storage(output)
            .filter(|_| is_checked)
            .map(|storage| unobserved(|| Fingerprint::of(&storage)));
        expected.push((index, fingerprint.transpose()?));
        tracked.push(result.shallow_clone());
        results.push(result);
    }
    let held = inputs
        .iter()
        .filter_map(|input| RawTensor::of(input).dense())
        .filter(|input| input.has_history());
    let held_bytes: usize = held.map(|input| input.storage().bytes()).sum();
    region.account.update(|site| site.held_bytes += held_bytes);

    let layer = Mutex::new(Some(Layer {
        start,
        again,
        expected,
    }));
    let node = Node {
        account: region.account.clone(),
        is_verified: region.is_verified,
        layer,
    };
    attach_rerun(Box::new(node), inputs, &tracked)?;
    Ok(results)
}

fn whole_storage(tensor: &Tensor) -> Option<bridge::Storage> {
    let dense = RawTensor::of(tensor).dense()?;
    Some(dense.storage()).filter(|storage| dense.layout().covers(storage.bytes()))
}

struct Node {
    account: Account,
    is_verified: bool,
    layer: Mutex<Option<Layer>>,
}

struct Layer {
    start: Start,
    again: Again,
    /// The index of each output that needs a gradient, and on a checked step, its fingerprint.
    expected: Vec<(usize, Option<Fingerprint>)>,
}

impl Layer {
    /// Runs the layer as forward did, and returns its outputs and what it overwrote.
    fn run_again(&mut self, leaves: &[Tensor]) -> Result<(bridge::Result<Vec<Tensor>>, Activity)> {
        let leaves = leaves.iter().map(Tensor::shallow_clone).collect();
        lend_default_generators(&self.start.random, || {
            Ok(self.start.thread.scope(|| {
                let pause = thread::pause(Activity::Rerunning(UndoLog::default()));
                let was_recomputing = IS_RECOMPUTING.replace(true);
                let outputs = bridge::Error::catch(|| Ok((self.again)(leaves)));
                IS_RECOMPUTING.set(was_recomputing);
                (outputs, pause.end())
            })?)
        })
    }
}

impl Node {
    fn gradients(&self, layer: &mut Layer, gradients: &[Tensor]) -> Result<Vec<Tensor>> {
        if !layer.start.watch.is_unchanged() {
            return Err(Fault::InputChanged);
        }
        let began = Instant::now();
        let leaves = layer.start.leaves()?;
        let (outputs, activity) = layer.run_again(&leaves)?;
        self.account
            .update(|site| site.replay_time += began.elapsed());
        let outputs =
            outputs.map_err(|error| Fault::Refused(format!("running the layer again {error}")));
        let outcome = outputs.and_then(|outputs| self.backward_through(layer, &outputs, gradients));
        if let Activity::Rerunning(log) = activity {
            unobserved(|| log.undo())?;
        }
        outcome?;
        let gradient = |leaf: &Tensor| {
            if leaf.defined() {
                leaf.f_grad()
            } else {
                Ok(Tensor::new())
            }
        };
        Ok(leaves
            .iter()
            .map(gradient)
            .collect::<std::result::Result<_, _>>()?)
    }

    fn backward_through(
        &self,
        layer: &Layer,
        outputs: &[Tensor],
        gradients: &[Tensor],
    ) -> Result<()> {
        let (mut roots, mut seeds) = (Vec::new(), Vec::new());
        for ((index, fingerprint), gradient) in layer.expected.iter().zip(gradients) {
            let output = outputs
                .get(*index)
                .filter(|output| output.defined() && output.requires_grad());
            let output = output.ok_or(Fault::RerunDiffers)?;
            if let Some(fingerprint) = fingerprint {
                let storage = whole_storage(output).ok_or(Fault::RerunDiffers)?;
                unobserved(|| {
                    fingerprint.compare(
                        &storage,
                        Fault::RerunDiffers,
                        &self.account,
                        self.is_verified,
                    )
                })?;
            }
            if gradient.defined() {
                roots.push(output.shallow_clone());
                seeds.push(gradient.shallow_clone());
            }
        }
        if !roots.is_empty() {
            backward_from(&roots, &seeds)?;
        }
        Ok(())
    }
}

impl Rerun for Node {
    fn backward(&self, gradients: &[Tensor]) -> bridge::Result<Vec<Tensor>> {
        crate::backward::reach_step(&self.account.step);
        let mut layer = self.layer.lock();
        let outcome = layer
            .as_mut()
            .ok_or(Fault::GraphFreed)
            .and_then(|layer| self.gradients(layer, gradients));
        outcome.map_err(|fault| fault.at(self.account.site))
    }

    fn release(&self) {
        self.layer.lock().take();
    }

    fn refusal(&self) -> String {
        Fault::NeedsPlainBackward.at(self.account.site).0
    }
}
