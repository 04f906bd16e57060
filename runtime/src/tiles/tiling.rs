//! One call's tiles: its site, how many rows each has, and their regions.

use std::fmt::Display;
use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{NodeMark, RawTensor};
use tch_checkpoint_policy::{Peak, Policy};

use crate::base::site::SiteInfo;
use crate::engine::context::is_intercepted;
use crate::engine::guard::Guard;
use crate::engine::refusal::refuse;
use crate::engine::regions;
use crate::graph::placement::Position;
use crate::site::{Turn, check_add_ons};
use crate::step::{RegionRequest, SiteInStep, Step};

/// What a tile's forward may make, unless `tile` is set. An accelerator needs more to be busy.
const CPU_BYTES: usize = 128 << 20;
const ACCELERATOR_BYTES: usize = 1 << 30;
/// Under a `peak`, a tile makes at most this share of it, since its backward takes several times that.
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
    /// This is set once a tile has been a region.
    pub(super) in_step: Option<InStep>,
    /// This refuses all that autograd saves, if the site's options cannot be used.
    _refusal: Guard,
}

/// The step in which a call's tiles are counted.
pub(super) struct InStep {
    pub(super) step: Arc<Step>,
    pub(super) site: Arc<SiteInStep>,
}

/// One tile's share of the inputs.
pub(super) struct Part<const N: usize> {
    pub(super) slices: [Tensor; N],
    pub(super) rows: i64,
    is_contiguous: [bool; N],
}

impl<const N: usize> Part<N> {
    /// The tile's inputs. They are contiguous where the whole is, so that `view` takes them as it would the whole.
    pub(super) fn inputs(&self) -> Result<[Tensor; N], TchError> {
        try_array(|index| {
            if self.is_contiguous[index] {
                self.slices[index].f_contiguous()
            } else {
                Ok(self.slices[index].shallow_clone())
            }
        })
    }
}

impl Tiling {
    /// A tiling of one tile, which [`fit`](Self::fit) divides. There is none if checkpointing is off.
    pub(super) fn of(turn: Turn, dim: i64, inputs: &[&Tensor]) -> Result<Option<Self>, TchError> {
        let Some(resolved) = turn.resolve(None) else {
            return Ok(None);
        };
        let site = resolved.site;
        let policy = resolved
            .policy
            .and_then(|policy| match check_add_ons(&policy) {
                Ok(()) => Ok(policy),
                Err(error) => Err(error.at(&site.place)),
            });
        let (mut policy, refusal) = match policy {
            Ok(policy) => (Policy::clone(&policy), Guard::default()),
            // It still runs in tiles, so that forward fits and backward gets to report the error.
            Err(error) => (Policy::new(), refuse(error)),
        };
        // These options choose among layers, and every tile is a region.
        (policy.every, policy.first, policy.group) = (None, None, None);
        let sizes = Vec::from_iter(inputs.iter().map(|input| size_along(input, dim)));
        let are_equal = sizes.iter().all(|size| *size == sizes[0]);
        let (true, Some(&Some(length))) = (are_equal, sizes.first()) else {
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
            in_step: None,
            _refusal: refusal,
        }))
    }

    /// Chooses the rows, of which each makes `row_bytes` on the device of `input`.
    ///
    /// Free memory has no say, not even under `peak = "auto"`, so that every run adds up alike.
    pub(super) fn fit(&mut self, input: &Tensor, row_bytes: usize) {
        let policy = regions::inherited(&self.policy);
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
        let guard = self.request(policy).map(regions::open);
        (guard.unwrap_or_default(), NodeMark::now())
    }

    /// Counts a tile in its step, and returns the tile's region. It has none without grad mode, in a
    /// reentrant layer, and if the site's options were refused.
    pub(super) fn request(&mut self, policy: &Arc<Policy>) -> Option<RegionRequest> {
        if is_intercepted() {
            return None;
        }
        let request = self.turn.request(None)?.ok()?;
        request.site.row().note_policy(policy);
        request.site.row().note_tiled();
        request.step.census.note_tiles();
        self.in_step.get_or_insert_with(|| InStep {
            step: request.step.clone(),
            site: request.site.clone(),
        });
        Some(RegionRequest {
            policy: policy.clone(),
            position: Some(Position::PIECE),
            ..request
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
    if tensor.defined() {
        RawTensor::of(tensor).shape()
    } else {
        Vec::new()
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
