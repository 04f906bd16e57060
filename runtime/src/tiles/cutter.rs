//! Cuts a call's inputs into tiles, and runs the closure on one at a time.

use std::ops::Range;
use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{NodeMark, RawTensor, Version, is_grad_enabled, unobserved};

use super::cost::Cost;
use super::follow::{Follower, Join, RowMap};
use super::gates::Exits;
use super::plan::Plan;
use super::tiling::Tiling;
use crate::slices::{Slices, bytes_of, with_backward};

pub(super) struct Cutter<'a, const N: usize> {
    pub(super) tiling: Tiling,
    pub(super) plan: Plan,
    pub(super) inputs: [&'a Tensor; N],
    join: Join,
    slices: Vec<Slices>,
    follower: Arc<Follower>,
    borrowed_versions: Vec<BorrowedVersion>,
}

/// A tile that has run.
pub(super) struct Tile {
    pub(super) result: Tensor,
    pub(super) exits: Exits,
}

/// A slice has a version counter of its own, so it does not notice by itself when the whole is changed.
struct BorrowedVersion {
    of_whole: Version,
    count: u32,
    of_slice: Version,
}

impl<'a, const N: usize> Cutter<'a, N> {
    pub(super) fn new(
        tiling: Tiling,
        join: Join,
        inputs: [&'a Tensor; N],
    ) -> Result<Self, TchError> {
        let slices = inputs
            .iter()
            .map(|input| Slices::of(input, tiling.dim_of(input)));
        Ok(Self {
            plan: Plan::new(&tiling, join, &inputs)?,
            slices: slices.collect::<Result<_, _>>()?,
            follower: Follower::new(tiling.site, join, tiling.dim),
            tiling,
            inputs,
            join,
            borrowed_versions: Vec::new(),
        })
    }

    /// Runs the closure on these rows. It fails if they prove to depend on each other.
    pub(super) fn run<E: From<TchError>>(
        &mut self,
        rows: &Range<i64>,
        closure: &mut impl FnMut([Tensor; N]) -> Result<Tensor, E>,
    ) -> Result<Tile, E> {
        let count = rows.end - rows.start;
        let slices: [Tensor; N] = try_array(|index| self.slice(index, rows))?;
        let mark = NodeMark::now();
        let inputs: [Tensor; N] =
            try_array(|index| self.fit_for_closure(&slices[index], self.inputs[index]))?;
        let given = inputs.each_ref().map(Tensor::shallow_clone);
        let outcome = self.follower.follow(&inputs, count, || closure(given));
        self.follower.check_operators()?;
        let mut result = outcome?;
        match self.join {
            Join::Rows => self.tiling.check_rows(&result, count)?,
            // The view gives the result a node of its own, even if the closure only borrowed it.
            Join::Sum => result = result.f_view_as(&result)?,
        }
        let footprint = self.follower.end_tile(&result)?;

        let exits = Exits::find(&result, mark, &slices)?;
        let mut whole_bytes = if self.join == Join::Rows {
            bytes_of(&result)?
        } else {
            0
        };
        for slice in slices.iter().filter(|slice| slice.requires_grad()) {
            whole_bytes += bytes_of(slice)?;
        }
        if count > 1 || rows.start == 0 {
            let cost = Cost::new(
                footprint,
                whole_bytes,
                exits.weight_gradients()?,
                slices[0].numel(),
            );
            self.plan.note(cost);
        }
        Ok(Tile { result, exits })
    }

    /// An input's rows, on its own storage but with a new version counter, by which the follower knows them.
    fn slice(&mut self, index: usize, rows: &Range<i64>) -> Result<Tensor, TchError> {
        let whole = self.inputs[index];
        let slice = unobserved(|| -> Result<_, TchError> {
            let view = whole.f_narrow(self.tiling.dim, rows.start, rows.end - rows.start)?;
            Ok(match RawTensor::of(&view).dense() {
                Some(dense) => dense.storage().view(&dense.layout())?,
                None => RawTensor::of(&view).without_history()?,
            })
        })?;
        self.slices[index].attach(&slice, rows)?;
        let of_whole = RawTensor::of(whole).version();
        self.borrowed_versions.push(BorrowedVersion {
            count: of_whole.current(),
            of_whole,
            of_slice: RawTensor::of(&slice).version(),
        });
        Ok(slice)
    }

    /// A tile is contiguous where the whole is, so that `view` takes it as it would the whole. It is also
    /// copied if its strides would not show where its rows are.
    fn fit_for_closure(&self, slice: &Tensor, whole: &Tensor) -> Result<Tensor, TchError> {
        if whole.is_contiguous() && !slice.is_contiguous() {
            return slice.f_contiguous();
        }
        let dim = self.tiling.dim_of(slice) as usize;
        let rows = slice.size()[dim];
        let shows_rows = RawTensor::of(slice).dense().is_some_and(|dense| {
            rows < 2 || slice.numel() == 0 || RowMap::of(&dense.layout(), dim, 1, rows).is_some()
        });
        if shows_rows {
            Ok(slice.shallow_clone())
        } else {
            slice.f_to_dtype(slice.f_kind()?, false, true)
        }
    }

    /// The call's result. Its backward fails as the plain run's does if a saved input has been changed.
    pub(super) fn finish(self, result: Tensor) -> Result<Tensor, TchError> {
        self.plan.finish();
        if !is_grad_enabled() || !result.requires_grad() {
            return Ok(result);
        }
        let versions = self.borrowed_versions;
        with_backward(&result, move |gradient| {
            for version in versions
                .iter()
                .filter(|it| it.of_whole.current() != it.count)
            {
                version.of_slice.advance();
            }
            Ok(gradient.shallow_clone())
        })
    }
}

fn try_array<T, const N: usize>(
    item: impl FnMut(usize) -> Result<T, TchError>,
) -> Result<[T; N], TchError> {
    let mut items = (0..N).map(item).collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(std::array::from_fn(|_| items.next().expect("there are N")))
}
