//! Adds up the tiles' results, and their gradients while their activations are still there.
//!
//! Each tile is a region all the same. Its graph stays, and is replayed if backward asks for a graph
//! of the gradients.

use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::is_grad_enabled;
use tch_checkpoint_policy::Keep;

use super::ahead;
use super::gates::{Exits, Gates};
use super::sums::add;
use super::tiling::Tiling;
use crate::engine::context::keeping_saved;
use crate::engine::guard::pause;

/// The tiles whose gradients have been taken.
#[derive(Default)]
struct Taken {
    gates: Gates,
    /// Each one's result, and the gates that it reaches.
    tiles: Vec<(Tensor, Vec<usize>)>,
    /// One for each gate.
    totals: Vec<Tensor>,
    sum: Tensor,
}

pub(super) fn add_up<const N: usize, E: From<TchError>>(
    mut tiling: Tiling,
    inputs: [&Tensor; N],
    mut tile: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    // Whatever a tile kept for backward would go unused.
    let mut policy = tiling.policy.clone().keep(Keep::None);
    (policy.budget, policy.peak) = (None, None);
    let (policy, count) = (Arc::new(policy), tiling.count());
    let (mut taken, mut gates) = (Taken::default(), Gates::default());
    let (mut sum, mut first) = (Tensor::new(), Tensor::new());
    for part in tiling.split(inputs)? {
        let (region, mark) = tiling.begin(&policy);
        let left = keeping_saved(|| -> Result<_, E> {
            let result = tile(part.inputs()?)?;
            if !first.defined() {
                first = result.f_detach()?;
            }
            tiling.check_terms(&first, &result)?;
            // The view gives the result a node of its own, even if the closure only borrowed it.
            let result = result.f_view_as(&result)?;
            let exits = Exits::find(&result, mark, &part.slices)?;
            let is_a_loss =
                result.numel() == 1 && result.requires_grad() && result.is_floating_point();
            if is_a_loss && is_grad_enabled() && tiling.in_step.is_some() && !exits.needs_backward {
                taken.take(result, exits, count)?;
                return Ok(None);
            }
            gates.widen(exits, count)?;
            Ok(Some(result))
        });
        if let Some(result) = region.end(left)? {
            add(&mut sum, &result, count)?;
        }
    }
    if let Some(number) = taken.finish(&tiling)? {
        add(&mut sum, &number, count)?;
    }
    Ok(sum.f_to_kind(first.f_kind()?)?)
}

impl Taken {
    fn take(&mut self, result: Tensor, exits: Exits, count: usize) -> Result<(), TchError> {
        let _unrecorded = pause();
        let reached = self.gates.enclose(exits)?;
        let one = result.f_ones_like()?;
        let gradients = || self.gates.gradients(&result, &one, &reached, false);
        let gradients = self.gates.shut(&reached, gradients)?;
        accumulate(
            &mut self.totals,
            &self.gates,
            reached.iter().zip(gradients),
            count,
        )?;
        add(&mut self.sum, &result.f_detach()?, count)?;
        self.tiles.push((result, reached));
        Ok(())
    }

    /// The sum of these tiles, with their gradients attached, if there are any.
    fn finish(self, tiling: &Tiling) -> Result<Option<Tensor>, TchError> {
        let Some(in_step) = &tiling.in_step else {
            return Ok(None);
        };
        if !self.sum.defined() {
            return Ok(None);
        }
        let (gates, tiles) = (self.gates, self.tiles);
        let inputs = Vec::from_iter(gates.all.iter().map(|gate| gate.tensor.shallow_clone()));
        let again = move |gradient: &Tensor| {
            let mut totals = Vec::new();
            for (result, reached) in &tiles {
                let gradient = gradient.f_to_kind(result.f_kind()?)?;
                let gradients = gates.gradients(result, &gradient, reached, true)?;
                accumulate(
                    &mut totals,
                    &gates,
                    reached.iter().zip(gradients),
                    tiles.len(),
                )?;
            }
            Ok(totals)
        };
        ahead::attach(&self.sum, &inputs, self.totals, Box::new(again), in_step)?;
        Ok(Some(self.sum))
    }
}

fn accumulate<'a>(
    totals: &mut Vec<Tensor>,
    gates: &Gates,
    gradients: impl Iterator<Item = (&'a usize, Tensor)>,
    count: usize,
) -> Result<(), TchError> {
    totals.resize_with(gates.all.len(), Tensor::new);
    for (gate, gradient) in gradients.filter(|(_, gradient)| gradient.defined()) {
        let terms = if gates.all[*gate].is_shared { count } else { 1 };
        add(&mut totals[*gate], &gradient, terms)?;
    }
    Ok(())
}
