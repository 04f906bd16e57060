//! A number whose gradients were taken ahead of backward, which then only scales them.

use parking_lot::Mutex;
use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{self as bridge, Rerun, attach_rerun, is_grad_enabled, keeps_graph};

use super::sums::scale;
use super::tiling::InStep;
use crate::base::error::{Error, Result};
use crate::slices::bytes_of;
use crate::step::LiveGraph;
use crate::storage::account::{Account, Charge, Column};

/// Takes the gradients again, this time with a graph, given the number's own.
pub(super) type Again = Box<dyn Fn(&Tensor) -> Result<Vec<Tensor>> + Send>;

struct Node {
    place: &'static str,
    /// This is emptied when autograd frees the graph.
    taken: Mutex<Option<TakenGradients>>,
}

struct TakenGradients {
    totals: Vec<Tensor>,
    again: Again,
    _charge: Charge,
    _live_graph: LiveGraph,
}

/// Makes `totals` the gradients of `number`, which has no history, with respect to `inputs`.
pub(super) fn attach(
    number: &Tensor,
    inputs: &[Tensor],
    totals: Vec<Tensor>,
    again: Again,
    in_step: &InStep,
) -> std::result::Result<(), TchError> {
    let mut bytes = 0;
    for total in &totals {
        if total.defined() && !total.is_sparse() {
            bytes += bytes_of(total)?;
        }
    }
    in_step.site.row().note_holding_by_choice();
    let account = Account::new(in_step.site.account.clone(), None);
    let taken = TakenGradients {
        totals,
        again,
        _charge: account.charge(Column::Held, bytes),
        _live_graph: in_step.step.add_graph(),
    };
    let node = Node {
        place: &account.site().place,
        taken: Mutex::new(Some(taken)),
    };
    Ok(attach_rerun(
        Box::new(node),
        inputs,
        &[number.shallow_clone()],
    )?)
}

impl TakenGradients {
    fn gradients(&mut self, gradient: &Tensor) -> Result<Vec<Tensor>> {
        if !gradient.defined() {
            return Ok(self.totals.iter().map(|_| Tensor::new()).collect());
        }
        if is_grad_enabled() {
            return (self.again)(gradient);
        }
        let mut gradients = Vec::new();
        for total in &mut self.totals {
            // A copy of the head's gradient could be the step's peak, so only a graph that stays gets one.
            let mut own = if total.defined() && keeps_graph() {
                total.f_to_dtype(total.f_kind()?, false, true)?
            } else {
                std::mem::take(total)
            };
            if own.defined() {
                scale(&mut own, gradient)?;
            }
            gradients.push(own);
        }
        Ok(gradients)
    }
}

impl Rerun for Node {
    fn backward(&self, gradients: &[Tensor]) -> bridge::Result<Vec<Tensor>> {
        let outcome = match &mut *self.taken.lock() {
            Some(taken) => taken.gradients(&gradients[0]),
            None => Err(Error::GraphFreed),
        };
        outcome.map_err(|error| error.at(self.place))
    }

    fn release(&self) {
        self.taken.lock().take();
    }

    fn refusal(&self) -> Option<String> {
        None
    }
}
