//! Joins the tiles' results along the rows.

use std::sync::Arc;

use tch::{TchError, Tensor};

use super::gates::{Exits, Gates};
use super::tiling::Tiling;

pub(super) fn join_rows<const N: usize, E: From<TchError>>(
    mut tiling: Tiling,
    inputs: [&Tensor; N],
    mut tile: impl FnMut([Tensor; N]) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    let (policy, mut gates) = (Arc::new(tiling.policy.clone()), Gates::default());
    let mut results = Vec::new();
    for part in tiling.split(inputs)? {
        let (region, mark) = tiling.begin(&policy);
        let result = region.end(tile(part.inputs()?)?);
        tiling.check_rows(&result, part.rows)?;
        if tiling.count() > 1 {
            gates.widen(Exits::find(&result, mark, &part.slices)?, tiling.count())?;
        }
        results.push(result);
    }
    match &results[..] {
        [only] => Ok(only.shallow_clone()),
        all => Ok(Tensor::f_cat(all, tiling.dim)?),
    }
}
