//! A number whose gradients were taken ahead of backward, which then only scales them.

use std::sync::Arc;

use parking_lot::Mutex;
use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{self as bridge, Rerun, attach_rerun, is_grad_enabled, keeps_graph};

use super::sums::scale;
use crate::base::error::{Error, Result};
use crate::storage::account::{Account, Alive, Charge, Column};

/// Takes the gradients again, this time with a graph, given the number's own.
pub(super) type Again = Box<dyn Fn(&Tensor) -> Result<Vec<Tensor>> + Send>;

struct Node {
    place: &'static str,
    state: Mutex<Option<State>>,
}

struct State {
    totals: Vec<Tensor>,
    again: Again,
    _counted: (Charge, Alive),
}

/// Makes `totals` the gradients of `number`, which has no history, with respect to `inputs`.
pub(super) fn attach(
    number: &Tensor,
    (inputs, totals): (&[Tensor], Vec<Tensor>),
    again: Again,
    account: &Arc<Account>,
) -> std::result::Result<(), TchError> {
    let mut bytes = 0;
    for total in totals
        .iter()
        .filter(|total| total.defined() && !total.is_sparse())
    {
        bytes += total.numel() * total.f_kind()?.elt_size_in_bytes();
    }
    account.row.figures.lock().is_chosen = true;
    let state = State {
        totals,
        again,
        _counted: (account.charge(Column::Held, bytes), account.ledger.alive()),
    };
    let node = Node {
        place: &account.site().place,
        state: Mutex::new(Some(state)),
    };
    Ok(attach_rerun(
        Box::new(node),
        inputs,
        &[number.shallow_clone()],
    )?)
}

impl State {
    fn gradients(&mut self, gradient: &Tensor) -> Result<Vec<Tensor>> {
        if !gradient.defined() {
            return Ok(self.totals.iter().map(|_| Tensor::new()).collect());
        }
        if is_grad_enabled() {
            return (self.again)(gradient);
        }
        let mut gradients = Vec::new();
        for total in &mut self.totals {
            // A copy of the head's gradient could be the step's peak.
            let mut own = match total.defined() && keeps_graph() {
                true => total.f_to_dtype(total.f_kind()?, false, true)?,
                false => std::mem::take(total),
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
        let mut state = self.state.lock();
        let state = state.as_mut().ok_or(Error::GraphFreed);
        (state.and_then(|state| state.gradients(&gradients[0])))
            .map_err(|error| error.at(self.place))
    }

    fn release(&self) {
        self.state.lock().take();
    }

    fn refusal(&self) -> Option<String> {
        None
    }
}
