//! A reentrant layer's first run, whose graph is replaced by one node.

use std::sync::Arc;

use tch::Tensor;
use tch_checkpoint_bridge::{self as bridge, RawTensor, ThreadState};

use super::first::FirstRun;
use super::inputs::Input;
use super::node::{Layer, attach};
use crate::engine::refusal::Refusal;
use crate::site::Turn;
use crate::base::error::{Error, Result};
use crate::engine::context::{self, Region};
use crate::storage::account::Account;

/// Calls `forward` now and `again` in backward, if the turn is checkpointed. Both take tensors that
/// stand for `inputs`, and return the layer's output tensors.
pub(crate) fn run(
    turn: Turn,
    inputs: &[Tensor],
    forward: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>,
    again: impl FnMut(Vec<Tensor>) -> Vec<Tensor> + Send + 'static,
) -> Vec<Tensor> {
    let plain_inputs = || inputs.iter().map(Tensor::shallow_clone).collect();
    let Some(region) = turn.region(None).filter(|_| !context::is_intercepted()) else {
        return forward(plain_inputs());
    };
    let prepared = region.and_then(refuse_unsupported).and_then(|region| {
        let account = Account::open(region.ledger, region.row, None);
        let place = &account.site().place;
        let prepared = prepare(account, inputs).map_err(|error| error.at(place))?;
        Ok((prepared, region.check))
    });
    let ((first, aliases, given), check) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => {
            return context::intercept(Arc::new(Refusal(error))).end(forward(plain_inputs()));
        }
    };

    let thread = ThreadState::capture();
    let versions = Vec::from_iter(given.iter().map(version));
    let lent = given.iter().map(Tensor::shallow_clone).collect();
    let mut outputs = context::intercept(first.clone()).end(forward(lent));
    // An input that the layer changed in place is one more result.
    let is_changed = |index: &usize| version(&given[*index]) != versions[*index];
    let changed = Vec::from_iter((0..given.len()).filter(is_changed));
    let count = outputs.len();
    outputs.extend(changed.iter().map(|index| given[*index].shallow_clone()));

    let attached = first.finish().and_then(|log| {
        let layer = Layer {
            inputs: aliases,
            changed,
            log,
            thread,
            again: Box::new(again),
        };
        attach(first.account.clone(), check, layer, inputs, &outputs)
    });
    // If that fails, the outputs keep the graph whose backward is an error.
    let mut outputs = attached.unwrap_or(outputs);
    outputs.truncate(count);
    outputs
}

fn prepare(
    account: Arc<Account>,
    inputs: &[Tensor],
) -> Result<(Arc<FirstRun>, Vec<Input>, Vec<Tensor>)> {
    let aliases: Vec<_> = inputs.iter().map(Input::new).collect::<Result<_>>()?;
    let given = aliases.iter().map(|input| Ok(input.stand_in(true)?.given));
    let given = given.collect::<Result<_>>()?;
    Ok((FirstRun::new(account, inputs)?, aliases, given))
}

fn version(tensor: &Tensor) -> u32 {
    RawTensor::of(tensor).version().current()
}

fn refuse_unsupported(region: Region) -> bridge::Result<Region> {
    let Some(option) = region.policy.option_needing_a_tape() else {
        return Ok(region);
    };
    let problem = format!(
        "`{option}` needs a tape, which `impl = \"reentrant\"` has not; remove the option for this \
         site, or use `impl = \"non_reentrant\"`"
    );
    Err(Error::Refused(problem).at(&region.row.site.place))
}
