//! One call's tiles: its site, how many rows each has, and their regions.

use std::fmt::Display;
use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{NodeMark, RawTensor};
use tch_checkpoint_policy::{Peak, Policy};

use crate::site::{Turn, check_ranks, refuse};
use crate::base::site::SiteInfo;
use crate::engine::context::{self, Guard, Region};
use crate::graph::placement::{Position, Run};
use crate::storage::account::Account;

/// What a tile's forward may make, unless `tile` is set. An accelerator needs more to be busy.
const CPU_BYTES: usize = 128 << 20;
const ACCELERATOR_BYTES: usize = 1 << 30;
const TILES_IN_A_PEAK: u64 = 8;
/// With fewer, a tile's time goes into reading the weights.
const FEWEST_ROWS: usize = 16;

/// What becomes of the tiles' results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Join {
    Rows,
    Sum,
}

pub(super) struct Tiling {
    turn: Turn,
    pub(super) site: &'static SiteInfo,
    pub(super) policy: Policy,
    pub(super) dim: i64,
    pub(super) length: i64,
    pub(super) rows: i64,
    /// For the bytes that the call holds outside its regions, once it has had one.
    pub(super) account: Option<Arc<Account>>,
    /// Active if the site's options cannot be used.
    _refusal: Guard,
}

/// One tile's share of the inputs.
pub(super) struct Part<const N: usize> {
    pub(super) slices: [Tensor; N],
    pub(super) rows: i64,
    is_contiguous: [bool; N],
}

impl<const N: usize> Part<N> {
    /// They are contiguous where the whole is, so that `view` takes them as it would the whole.
    pub(super) fn inputs(&self) -> Result<[Tensor; N], TchError> {
        try_array(|index| match self.is_contiguous[index] {
            true => self.slices[index].f_contiguous(),
            false => Ok(self.slices[index].shallow_clone()),
        })
    }
}

impl Tiling {
    /// It starts as one tile. There is none if checkpointing is off.
    pub(super) fn of(turn: Turn, dim: i64, inputs: &[&Tensor]) -> Result<Option<Self>, TchError> {
        let Some((site, policy)) = turn.resolve(None) else {
            return Ok(None);
        };
        let policy = policy.and_then(|policy| check_ranks(site, &policy).map(|()| policy));
        let (mut policy, refusal) = match policy {
            Ok(policy) => (Policy::clone(&policy), Guard::default()),
            // It still runs in tiles, so that forward fits and backward gets to report the error.
            Err(error) => (Policy::new(), refuse(error)),
        };
        // They choose among layers, and every tile is a region.
        (policy.every, policy.first, policy.group) = (None, None, None);
        let sizes = Vec::from_iter(inputs.iter().map(|input| size_along(input, dim)));
        let length = sizes.first().copied().flatten();
        let Some(length) = length.filter(|_| sizes.iter().all(|size| *size == length)) else {
            let shapes = Vec::from_iter(inputs.iter().map(|input| shape(input)));
            return Err(misshapen(
                site,
                format!(
                    "the inputs must have one size along dimension {dim}, but their shapes are \
                     {shapes:?}; let the closure borrow any tensor that is not to be split"
                ),
            ));
        };
        Ok(Some(Self {
            turn,
            site,
            policy,
            dim,
            length,
            rows: length.max(1),
            account: None,
            _refusal: refusal,
        }))
    }

    /// Chooses the rows, of which each makes `row_bytes` on the device of `input`.
    ///
    /// Free memory has no say, not even under `peak = "auto"`, so that every run adds up alike.
    pub(super) fn fit(&mut self, input: &Tensor, row_bytes: usize) {
        let policy = context::inherited(&self.policy);
        let is_on_cpu = RawTensor::of(input)
            .dense()
            .is_none_or(|it| it.device().is_cpu());
        let mut bytes = if is_on_cpu {
            CPU_BYTES
        } else {
            ACCELERATOR_BYTES
        };
        if let Some(Peak::Bytes(peak)) = policy.peak {
            bytes = (peak / TILES_IN_A_PEAK).min(bytes as u64) as usize;
        }
        let fitting = || 1 << (bytes / row_bytes.max(1)).max(FEWEST_ROWS).ilog2();
        let rows = policy.tile.unwrap_or_else(fitting);
        self.rows = i64::try_from(rows)
            .unwrap_or(i64::MAX)
            .min(self.length.max(1));
    }

    /// How many tiles there are. An empty input is one.
    pub(super) fn count(&self) -> usize {
        (self.length as usize).div_ceil(self.rows as usize).max(1)
    }

    pub(super) fn split<const N: usize>(
        &self,
        inputs: [&Tensor; N],
    ) -> Result<Vec<Part<N>>, TchError> {
        let split = |index: usize| match self.count() {
            1 => Ok(vec![inputs[index].shallow_clone()]),
            _ => inputs[index].f_split(self.rows, self.dim),
        };
        let slices: [Vec<Tensor>; N] = try_array(split)?;
        let is_contiguous = inputs.map(|input| self.count() > 1 && input.is_contiguous());
        let part = |index: usize| Part {
            slices: slices.each_ref().map(|all| all[index].shallow_clone()),
            rows: self.rows.min(self.length - index as i64 * self.rows),
            is_contiguous,
        };
        Ok((0..self.count()).map(part).collect())
    }

    /// Begins the next tile's region, and marks where its part of autograd's graph begins.
    pub(super) fn begin(&mut self, policy: &Arc<Policy>) -> (Guard, NodeMark) {
        let guard = self.region(policy).map(context::open);
        (guard.unwrap_or_default(), NodeMark::now())
    }

    /// Counts a tile in the step's report. It is none without grad mode, in a reentrant layer, and
    /// if the site's options were refused.
    pub(super) fn region(&mut self, policy: &Arc<Policy>) -> Option<Region> {
        if context::is_intercepted() {
            return None;
        }
        let region = self.turn.region(None)?.ok()?;
        let mut figures = region.row.figures.lock();
        (figures.policy, figures.is_tiled) = (Some(policy.clone()), true);
        drop(figures);
        (self.account).get_or_insert_with(|| Account::of_site(&region.ledger, &region.row));
        Some(Region {
            policy: policy.clone(),
            position: Some(Position {
                run: Run::Tiles,
                index: 0,
                depth: None,
            }),
            ..region
        })
    }

    pub(super) fn check_rows(&self, result: &Tensor, rows: i64) -> Result<(), TchError> {
        if size_along(result, self.dim) == Some(rows) {
            return Ok(());
        }
        let (shape, dim) = (shape(result), self.dim);
        let problem = format!(
            "{rows} rows gave a result of shape {shape:?}, which has not as many along dimension \
             {dim}; keep that dimension, or add the results up with `tiled_sum`"
        );
        Err(misshapen(self.site, problem))
    }

    pub(super) fn check_terms(&self, one: &Tensor, other: &Tensor) -> Result<(), TchError> {
        let (one, other) = (shape(one), shape(other));
        if one == other {
            return Ok(());
        }
        let problem = format!(
            "results of shapes {one:?} and {other:?} cannot be added up; sum over the rows in the \
             closure, or join the results with `tiled`"
        );
        Err(misshapen(self.site, problem))
    }
}

pub(super) fn at(site: &SiteInfo, problem: impl Display) -> String {
    format!("tiles at {}: {problem}", site.place)
}

fn misshapen(site: &SiteInfo, problem: String) -> TchError {
    TchError::Shape(at(site, problem))
}

pub(super) fn shape(tensor: &Tensor) -> Vec<i64> {
    match tensor.defined() {
        true => RawTensor::of(tensor).shape(),
        false => Vec::new(),
    }
}

fn size_along(tensor: &Tensor, dim: i64) -> Option<i64> {
    let shape = shape(tensor);
    let index = if dim < 0 {
        dim + shape.len() as i64
    } else {
        dim
    };
    shape.get(usize::try_from(index).ok()?).copied()
}

pub(super) fn try_array<T, const N: usize>(
    item: impl FnMut(usize) -> Result<T, TchError>,
) -> Result<[T; N], TchError> {
    let mut items = (0..N).map(item).collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(std::array::from_fn(|_| items.next().expect("there are N")))
}
