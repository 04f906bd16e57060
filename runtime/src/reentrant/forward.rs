//! A reentrant layer's first run, whose graph is replaced by one node.

use tch::Tensor;
use tch_checkpoint_bridge as bridge;

use super::node::attach;
use super::start::Start;
use crate::fault::Fault;
use crate::region::Region;
use crate::site::Turn;
use crate::thread::{self, Activity};

/// Calls `forward` now and `again` in backward, if the turn is checkpointed. Both take tensors that
/// stand for `inputs`, and return the layer's output tensors.
pub(crate) fn run(
    turn: Turn,
    inputs: &[Tensor],
    forward: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>,
    again: impl FnMut(Vec<Tensor>) -> Vec<Tensor> + Send + 'static,
) -> Vec<Tensor> {
    let plain_inputs = || inputs.iter().map(Tensor::shallow_clone).collect();
    let Some(region) = turn
        .region(None)
        .filter(|_| !thread::is_in_reentrant_layer())
    else {
        return forward(plain_inputs());
    };
    let site = region.account.site;
    let prepared = refuse_unsupported(&region).and_then(|()| {
        let start = Start::capture(inputs).and_then(|start| Ok((start.leaves()?, start)));
        start.map_err(|fault| fault.at(site))
    });
    let (leaves, start) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            let _pause = thread::pause(Activity::Refusing(error));
            return forward(plain_inputs());
        }
    };

    // Grad mode stays on, since some kernels depend on it, but the graph saves nothing and goes.
    let _pause = thread::pause(Activity::Refusing(Fault::NotAnOutput.at(site)));
    let outputs = forward(leaves);
    // If that fails, the outputs keep the graph whose backward is an error.
    attach(&region, start, Box::new(again), inputs, &outputs).unwrap_or(outputs)
}

fn refuse_unsupported(region: &Region) -> bridge::Result<()> {
    let unsupported = region.policy.option_needing_a_tape().map(|option| {
        let problem = format!(
            "`{option}` needs a tape, which `impl = \"reentrant\"` has not; remove the option for \
             this site, or use `impl = \"non_reentrant\"`"
        );
        Fault::Refused(problem).at(region.account.site)
    });
    region.refusal.clone().or(unsupported).map_or(Ok(()), Err)
}
