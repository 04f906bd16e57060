//! Writes each tile's result into its rows of the whole result.

use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::attach_rerun;

use super::cutter::Cutter;
use super::gates::Gates;
use crate::base::site::check::filling_in_private;
use crate::slices::{Node, pattern_with_rows, stand_in};

pub(super) fn join_rows<const N: usize, E: From<TchError>>(
    mut cutter: Cutter<'_, N>,
    mut closure: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    let (policy, mut gates) = (Arc::new(cutter.tiling.policy.clone()), Gates::default());
    let (mut whole, mut ranges, mut stand_ins) = (Tensor::new(), Vec::new(), Vec::new());
    while let Some(rows) = cutter.plan.next_tile() {
        let region = cutter.tiling.begin(&policy);
        let tile = region.end(cutter.run(&rows, &mut closure)?);
        if cutter.plan.count() == 1 {
            return Ok(cutter.finish(tile.result)?);
        }
        gates.widen(tile.exits, cutter.plan.count())?;
        stand_ins.push(stand_in(&tile.result)?);

        let _no_graph = tch::no_grad_guard();
        let dim = cutter.tiling.dim_of(&tile.result);
        if !whole.defined() {
            // A region around the call can replay zeros, but not the bytes of an empty tensor.
            whole = pattern_with_rows(&tile.result, dim, cutter.tiling.length)?.f_zeros_like()?;
        }
        let mut place = whole.f_narrow(dim, rows.start, rows.end - rows.start)?;
        cutter.tiling.check_place(&place, &tile.result)?;
        if rows.end < cutter.tiling.length {
            filling_in_private(|| place.f_copy_(&tile.result))?;
        } else {
            place.f_copy_(&tile.result)?;
        }
        ranges.push(rows);
    }
    if stand_ins.iter().any(Tensor::defined) {
        let dim = cutter.tiling.dim_of(&whole);
        let split = Node(move |gradient: &Tensor| {
            if !gradient.defined() {
                return Ok(Vec::from_iter(ranges.iter().map(|_| Tensor::new())));
            }
            ranges
                .iter()
                .map(|rows| gradient.f_narrow(dim, rows.start, rows.end - rows.start))
                .collect()
        });
        attach_rerun(Box::new(split), &stand_ins, &[whole.shallow_clone()])
            .map_err(TchError::from)?;
    }
    Ok(cutter.finish(whole)?)
}
