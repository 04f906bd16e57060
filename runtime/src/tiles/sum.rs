//! Adds up the tiles' results, and their gradients while their activations are still there.
//!
//! Each tile is a region all the same. Its graph stays, and is replayed if backward asks for a graph
//! of the gradients.

use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::is_grad_enabled;
use tch_checkpoint_policy::Keep;

use super::ahead;
use super::cutter::{Cutter, Tile};
use super::gates::Gates;
use super::sums::add;
use crate::engine::context::keeping_saved;
use crate::engine::guard::{Guard, pause};
use crate::slices::Assembly;

/// The tiles whose gradients have been taken.
struct Taken {
    gates: Gates,
    tiles: Vec<TakenTile>,
    totals: Totals,
    sum: Tensor,
}

struct TakenTile {
    result: Tensor,
    first_row: i64,
    reached_gates: Vec<usize>,
}

/// The gradients of the call's inputs, and those at each gate that is not an input's.
struct Totals {
    of_inputs: Vec<Assembly>,
    of_gates: Vec<Tensor>,
}

pub(super) fn add_up<const N: usize, E: From<TchError>>(
    mut cutter: Cutter<'_, N>,
    mut closure: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    // Whatever a tile kept for backward would go unused.
    let mut policy = cutter.tiling.policy.clone().keep(Keep::None);
    (policy.budget, policy.peak) = (None, None);
    let policy = Arc::new(policy);
    let (dims, length) = (
        cutter.inputs.map(|input| cutter.tiling.dim_of(input)),
        cutter.tiling.length,
    );
    let mut taken = Taken {
        gates: Gates::default(),
        tiles: Vec::new(),
        totals: Totals::new(&dims, length),
        sum: Tensor::new(),
    };
    let (mut gates, mut sum, mut first) = (Gates::default(), Tensor::new(), Tensor::new());
    while let Some(rows) = cutter.plan.next_tile() {
        // With all the rows at once, a region would only add a replay, and gradients ahead only memory.
        let mut region = Guard::default();
        if cutter.plan.prefers_whole() {
            cutter.tiling.request(&policy);
        } else {
            region = cutter.tiling.begin(&policy);
        }
        let left = keeping_saved(|| -> Result<_, E> {
            let tile = cutter.run(&rows, &mut closure)?;
            if !first.defined() {
                first = tile.result.f_detach()?;
            }
            cutter.tiling.check_terms(&first, &tile.result)?;
            let is_in_a_step = is_grad_enabled() && cutter.tiling.in_step.is_some();
            if is_in_a_step && !cutter.plan.prefers_whole() && can_go_ahead(&tile) {
                taken.take(tile, rows.start, cutter.plan.count())?;
                return Ok(None);
            }
            gates.widen(tile.exits, cutter.plan.count())?;
            Ok(Some(tile.result))
        });
        if let Some(result) = region.end(left)? {
            add(&mut sum, &result, cutter.plan.count())?;
        }
    }
    if let Some(number) = taken.finish(&cutter, dims)? {
        add(&mut sum, &number, cutter.plan.count())?;
    }
    Ok(cutter.finish(sum.f_to_kind(first.f_kind()?)?)?)
}

fn can_go_ahead(Tile { result, exits }: &Tile) -> bool {
    result.numel() == 1
        && result.requires_grad()
        && result.is_floating_point()
        && !exits.needs_backward
}

impl Taken {
    fn take(&mut self, tile: Tile, first_row: i64, count: usize) -> Result<(), TchError> {
        let _unrecorded = pause();
        let tile = TakenTile {
            reached_gates: self.gates.enclose(tile.exits)?,
            result: tile.result,
            first_row,
        };
        let _no_graph = tch::no_grad_guard();
        let one = tile.result.f_ones_like()?;
        let gradients = || {
            self.gates
                .gradients(&tile.result, &one, &tile.reached_gates, false)
        };
        let gradients = self.gates.shut(&tile.reached_gates, gradients)?;
        self.totals.add(&self.gates, &tile, gradients, count)?;
        add(&mut self.sum, &tile.result.f_detach()?, count)?;
        self.tiles.push(tile);
        Ok(())
    }

    /// The sum of these tiles, with their gradients attached, if there are any.
    fn finish<const N: usize>(
        self,
        cutter: &Cutter<'_, N>,
        dims: [i64; N],
    ) -> Result<Option<Tensor>, TchError> {
        let (Some(in_step), true) = (&cutter.tiling.in_step, self.sum.defined()) else {
            return Ok(None);
        };
        let (gates, tiles, length) = (self.gates, self.tiles, cutter.tiling.length);
        let mut inputs = Vec::from(cutter.inputs.map(Tensor::shallow_clone));
        for gate in &gates.all {
            let is_shared = gate.input.is_none();
            inputs.push(if is_shared {
                gate.tensor.shallow_clone()
            } else {
                Tensor::new()
            });
        }
        let totals = {
            let _unrecorded = pause();
            self.totals.finish()?
        };
        let again = move |gradient: &Tensor| {
            let mut totals = Totals::new(&dims, length);
            for tile in &tiles {
                let gradient = gradient.f_to_kind(tile.result.f_kind()?)?;
                let gradients =
                    gates.gradients(&tile.result, &gradient, &tile.reached_gates, true)?;
                totals.add(&gates, tile, gradients, tiles.len())?;
            }
            Ok(totals.finish()?)
        };
        ahead::attach(&self.sum, &inputs, totals, Box::new(again), in_step)?;
        Ok(Some(self.sum))
    }
}

impl Totals {
    fn new(dims: &[i64], length: i64) -> Self {
        let of_inputs = Vec::from_iter(dims.iter().map(|dim| Assembly::new(*dim, length)));
        Self {
            of_inputs,
            of_gates: Vec::new(),
        }
    }

    /// Adds the gradients of one of `count` tiles, at the gates that it has reached.
    fn add(
        &mut self,
        gates: &Gates,
        tile: &TakenTile,
        gradients: Vec<Tensor>,
        count: usize,
    ) -> Result<(), TchError> {
        self.of_gates.resize_with(gates.all.len(), Tensor::new);
        for (gate, gradient) in tile.reached_gates.iter().zip(gradients) {
            match gates.all[*gate].input {
                Some(input) => self.of_inputs[input].add(tile.first_row, &gradient)?,
                None if gradient.defined() => add(&mut self.of_gates[*gate], &gradient, count)?,
                None => {}
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<Tensor>, TchError> {
        let of_inputs = self.of_inputs.into_iter().map(Assembly::finish);
        of_inputs.chain(self.of_gates.into_iter().map(Ok)).collect()
    }
}
