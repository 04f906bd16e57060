//! Sees each operator of a call's tiles, and gives the verdict at the end of each tile.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{self as bridge, Call, RawTensor, StorageId};

use super::before::Undo;
use super::content::Content;
use super::footprint::Footprint;
use super::infer::infer;
use super::place::Place;
use super::refusal::{Cause, Join, Reason};
use super::row_map::RowMap;
use super::state::{State, Tile};
use super::step::Operand;
use crate::base::site::SiteInfo;
use crate::engine::context::{Witness, witness, witnessing};
use crate::op::{Access, Operator};
use crate::storage::writes::{foreign_write, overwrite};

/// Switches off the check that rows are independent, for the tile that is running.
///
/// Call it first in a closure of [`tiled`](crate::tiled), or in a layer under `tile_modules`, that is
/// refused although tiles do not change its result. That happens with an operator for which the runtime
/// has no rule, such as a custom kernel. If the rows do depend on each other, the gradients are then wrong
/// with no error. Outside a tile it does nothing.
///
/// ```
/// # use tch::{Device, Kind, Tensor};
/// # let matrices = Tensor::randn([100, 4, 4], (Kind::Float, Device::Cpu));
/// let exponentials = tch_checkpoint::tiled(0, [&matrices], |[matrices]| {
///     tch_checkpoint::assume_independent_rows();
///     matrices.matrix_exp()
/// });
/// ```
pub fn assume_independent_rows() {
    let Some(witness) = witness() else { return };
    let witness: Arc<dyn Any + Send + Sync> = witness;
    if let Some(follower) = witness.downcast_ref::<Follower>() {
        follower.state.lock().tile.is_vouched_for = true;
    }
}

/// There is one for each tiled call.
pub(crate) struct Follower {
    site: &'static SiteInfo,
    join: Join,
    /// The dimension as the user gave it, which may count from the end.
    dim: i64,
    state: Mutex<State>,
}

impl Follower {
    pub(crate) fn new(site: &'static SiteInfo, join: Join, dim: i64) -> Arc<Self> {
        Arc::new(Self {
            site,
            join,
            dim,
            state: Mutex::default(),
        })
    }

    /// Runs one tile. Each of its `inputs` has a version counter of its own, and `rows` rows.
    pub(crate) fn follow<T>(
        self: &Arc<Self>,
        inputs: &[Tensor],
        rows: i64,
        tile: impl FnOnce() -> T,
    ) -> T {
        let mut state = self.state.lock();
        state.tile = Tile::default();
        // No stride shows where a single row is, or an empty one.
        let is_followed = rows > 1 && inputs.iter().all(|input| input.numel() > 0);
        state.tile.recipe.is_followed = is_followed;
        state.storages.begin_tile(rows);
        for input in inputs
            .iter()
            .filter_map(|input| RawTensor::of(input).dense())
        {
            let layout = input.layout();
            let dim = self.dim.rem_euclid(layout.sizes().len() as i64) as usize;
            state.storages.add_input(
                input,
                RowMap::of(&layout, dim, 1, rows).filter(|_| is_followed),
            );
        }
        drop(state);
        witnessing(self.clone(), tile)
    }

    /// Fails if an operator of the tile that has just run was refused.
    pub(crate) fn check_operators(&self) -> Result<(), TchError> {
        match self.state.lock().refusal() {
            Some(cause) => Err(self.error(cause).into()),
            None => Ok(()),
        }
    }

    /// Judges that tile's result and its recipe, and returns the memory that it took.
    pub(crate) fn end_tile(&self, result: &Tensor) -> Result<Footprint, TchError> {
        let state = &mut *self.state.lock();
        if !state.tile.is_vouched_for {
            let verdict = state
                .check_result(result, self.join, self.dim)
                .and_then(|()| state.check_recipe());
            verdict.map_err(|cause| self.error(cause))?;
        }
        state.storages.end_tile();
        Ok(state.tile.footprint)
    }

    fn error(&self, cause: Cause) -> bridge::Error {
        bridge::Error(format!(
            "tiles at {}: {}",
            self.site.place,
            cause.message(self.join, self.dim)
        ))
    }
}

impl Witness for Follower {
    fn observe(
        &self,
        operator: &'static Operator,
        call: &mut Call<'_>,
        proceed: &mut dyn FnMut(&mut Call<'_>) -> bridge::Result<()>,
    ) -> bridge::Result<()> {
        if call
            .operands()
            .any(|(argument, _)| operator.access(argument) == Access::Reshape)
        {
            return proceed(call);
        }
        let (step, undos) = self.state.lock().begin_call(operator, call)?;
        proceed(call)?;
        call.run_unless_looking_inside();
        // The operators inside it will come here one by one.
        if !call.has_run() {
            return Ok(());
        }
        for Undo {
            target,
            storage,
            bytes,
        } in undos
        {
            overwrite(&storage, &bytes).map_err(|error| error.at(&self.site.place))?;
            foreign_write(&[&target]);
        }
        let state = &mut *self.state.lock();
        if !call.has_failed() {
            state.end_call(&step, call);
            return Ok(());
        }
        // libtorch would only say that a tile and a tensor that is not split have different sizes.
        let is_along = |(_, operand): (_, &Operand)| matches!(operand.place, Place::Along(..));
        if state.checks()
            && step.dependent().any(is_along)
            && let Err(Reason::Position) = infer::<()>(&step, state.storages.rows, &mut Vec::new())
        {
            return Err(self.error(step.cause(Reason::Position)));
        }
        Ok(())
    }

    fn see_read(&self, tensor: &RawTensor) {
        let state = &mut *self.state.lock();
        let Some(dense) = tensor.dense() else { return };
        let is_input = state.storages.is_input(dense);
        let entry = state
            .storages
            .known_entry(tensor)
            .map(|entry| (entry.content.clone(), entry.is_new));
        match entry {
            Some((Content::Whole(Place::Shared(shared)), true)) if shared.draw.is_some() => {
                state.refuse(Cause {
                    operator: "",
                    reason: Reason::Draws,
                });
            }
            Some((
                Content::Whole(
                    Place::Sum
                    | Place::Mixed(Cause {
                        reason: Reason::NotLinear,
                        ..
                    }),
                ),
                _,
            )) => {
                state.tile.has_read_a_sum = true;
            }
            None | Some((Content::Unread(_) | Content::Whole(Place::Shared(_)), _)) => {
                state.tile.recipe.has_read |= is_input
            }
            Some(_) => state.tile.recipe.has_read = true,
        }
    }

    fn see_saved(&self, tensor: &RawTensor) {
        let State { storages, tile, .. } = &mut *self.state.lock();
        if let Some(entry) = storages.known_entry(tensor) {
            tile.footprint
                .add_saved(std::mem::take(&mut entry.unsaved_bytes));
        }
    }

    fn see_unpacked(&self, original: StorageId, tensor: &RawTensor) {
        if let Some(copy) = tensor.dense() {
            self.state.lock().storages.add_copy(original, copy);
        }
    }
}
