//! A reentrant layer's first run, whose graph is replaced by one node.

use std::sync::Arc;

use tch::Tensor;
use tch_checkpoint_bridge::{self as bridge, RawTensor, ThreadState};

use super::first::FirstRun;
use super::inputs::Input;
use super::node::{Layer, attach};
use super::region::ReentrantRegion;
use crate::base::error::{Error, Result};
use crate::engine::context::is_intercepted;
use crate::engine::guard::intercept;
use crate::engine::refusal::refuse;
use crate::site::Turn;
use crate::step::RegionRequest;

/// A first run that is ready to begin.
struct Prepared {
    region: ReentrantRegion,
    first: Arc<FirstRun>,
    inputs: Vec<Input>,
    /// The tensors that the layer gets for its inputs.
    given: Vec<Tensor>,
}

/// Calls `forward` now and `again` in backward, if the turn is checkpointed. Both take tensors that
/// stand for `inputs`, and return the layer's output tensors.
pub(crate) fn run(
    turn: Turn,
    inputs: &[Tensor],
    forward: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>,
    again: impl FnMut(Vec<Tensor>) -> Vec<Tensor> + Send + 'static,
) -> Vec<Tensor> {
    let request = match turn.request(None) {
        Some(request) if !is_intercepted() => request,
        _ => return forward(shallow_clones(inputs)),
    };
    let prepared = match request.and_then(|request| prepare(request, inputs)) {
        Ok(prepared) => prepared,
        Err(error) => return refuse(error).end(forward(shallow_clones(inputs))),
    };

    let (thread, given) = (ThreadState::capture(), &prepared.given);
    let versions = Vec::from_iter(given.iter().map(version));
    let mut outputs = intercept(prepared.first.clone()).end(forward(shallow_clones(given)));
    // An input that the layer changed in place is one more result.
    let (output_count, mut changed) = (outputs.len(), Vec::new());
    for (index, input) in given.iter().enumerate() {
        if version(input) != versions[index] {
            changed.push(index);
            outputs.push(input.shallow_clone());
        }
    }

    let attached = prepared.first.finish().and_then(|log| {
        let layer = Layer {
            inputs: prepared.inputs,
            changed,
            log,
            thread,
            again: Box::new(again),
        };
        attach(prepared.region, layer, inputs, &outputs)
    });
    // If that fails, the outputs keep the first run's graph, whose backward is an error.
    let mut outputs = attached.unwrap_or(outputs);
    outputs.truncate(output_count);
    outputs
}

fn prepare(request: RegionRequest, inputs: &[Tensor]) -> bridge::Result<Prepared> {
    let place = &request.site.info().place;
    if let Some(option) = request.policy.option_needing_a_tape() {
        let problem = format!(
            "`{option}` needs a tape, which `impl = \"reentrant\"` has not; remove the option for this \
             site, or use `impl = \"non_reentrant\"`"
        );
        return Err(Error::other(problem).at(place));
    }
    prepare_region(ReentrantRegion::begin(request), inputs).map_err(|error| error.at(place))
}

fn prepare_region(region: ReentrantRegion, tensors: &[Tensor]) -> Result<Prepared> {
    let (mut inputs, mut given) = (Vec::new(), Vec::new());
    for tensor in tensors {
        let input = Input::new(tensor)?;
        given.push(input.for_first_run()?.given);
        inputs.push(input);
    }
    Ok(Prepared {
        first: FirstRun::new(region.account.clone(), tensors)?,
        region,
        inputs,
        given,
    })
}

fn shallow_clones(tensors: &[Tensor]) -> Vec<Tensor> {
    tensors.iter().map(Tensor::shallow_clone).collect()
}

fn version(tensor: &Tensor) -> u32 {
    RawTensor::of(tensor).version().current()
}
