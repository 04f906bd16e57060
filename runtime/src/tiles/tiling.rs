//! One tiled call's site and options, and the regions of its tiles.

use std::fmt::Display;
use std::sync::Arc;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::RawTensor;
use tch_checkpoint_policy::{Peak, Policy};

use crate::base::site::SiteInfo;
use crate::engine::context::{is_intercepted, witness};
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
pub(super) const FEWEST_TOKENS: usize = 16;

pub(super) struct Tiling {
    turn: Turn,
    pub(super) site: &'static SiteInfo,
    pub(super) policy: Policy,
    pub(super) dim: i64,
    pub(super) length: i64,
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

impl Tiling {
    /// There is none if checkpointing is off, or inside another call's tile, which is small already.
    pub(super) fn of(turn: Turn, dim: i64, inputs: &[&Tensor]) -> Result<Option<Self>, TchError> {
        if witness().is_some() {
            return Ok(None);
        }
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
            if sizes.contains(&None) {
                let problem =
                    format!("an input has no dimension {dim}, as their shapes are {shapes:?}");
                return Err(misshapen(site, problem));
            }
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
            in_step: None,
            _refusal: refusal,
        }))
    }

    /// The rows that the policy option `tile` asks for.
    pub(super) fn chosen_rows(&self) -> Option<i64> {
        let rows = regions::inherited(&self.policy).tile?;
        Some(i64::try_from(rows).unwrap_or(i64::MAX))
    }

    /// What a tile's forward may otherwise make on the device of `input`.
    ///
    /// Free memory has no say, not even under `peak = "auto"`, so that every run adds up alike.
    pub(super) fn tile_bytes(&self, input: &Tensor) -> usize {
        let bytes = if RawTensor::of(input).is_on_cpu() {
            CPU_BYTES
        } else {
            ACCELERATOR_BYTES
        };
        match regions::inherited(&self.policy).peak {
            Some(Peak::Bytes(peak)) => (peak / TILES_IN_A_PEAK).min(bytes as u64) as usize,
            _ => bytes,
        }
    }

    /// The rows' dimension in an input or a result, counted from the start.
    pub(super) fn dim_of(&self, tensor: &Tensor) -> i64 {
        self.dim.rem_euclid(tensor.dim().max(1) as i64)
    }

    /// Begins the next tile's region.
    pub(super) fn begin(&mut self, policy: &Arc<Policy>) -> Guard {
        self.request(policy).map(regions::open).unwrap_or_default()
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
        let remedy = if dim < 0 {
            "count `dim` from the start if the result has another rank"
        } else {
            "keep that dimension"
        };
        let problem = format!(
            "{rows} rows gave a result of shape {shape:?}, which has not as many along dimension \
             {dim}; {remedy}, or add the results up with `tiled_sum`"
        );
        Err(misshapen(self.site, problem))
    }

    /// Checks that a tile's result fits its place in the whole, which is made like the first tile's.
    pub(super) fn check_place(&self, place: &Tensor, result: &Tensor) -> Result<(), TchError> {
        let (wanted, found) = (
            (shape(place), place.f_kind()?),
            (shape(result), result.f_kind()?),
        );
        if wanted == found {
            return Ok(());
        }
        let problem = format!(
            "a tile gave {found:?} where the first tile's result asks for {wanted:?}; only the rows' \
             dimension may differ between them"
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

fn at(site: &SiteInfo, problem: impl Display) -> String {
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
