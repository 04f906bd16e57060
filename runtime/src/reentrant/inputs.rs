//! The tensors that stand for a layer's inputs in both of its runs.

use tch::Tensor;
use tch_checkpoint_bridge::{RawTensor, unobserved};

use crate::base::error::Result;

/// An input without its history.
pub(super) struct Input {
    alias: Tensor,
    requires_grad: bool,
    is_leaf: bool,
}

/// What the layer gets for an input, and the leaf at which its own graph ends.
pub(super) struct StandIn {
    pub(super) given: Tensor,
    pub(super) leaf: Tensor,
}

impl Input {
    pub(super) fn new(input: &Tensor) -> Result<Self> {
        let raw = RawTensor::of(input);
        Ok(Self {
            alias: unobserved(|| raw.without_history())?,
            requires_grad: input.requires_grad(),
            is_leaf: input.is_leaf() || raw.dense().is_none(),
        })
    }

    /// The first run's writes to this count on the input's own version, as they do in the plain run.
    pub(super) fn for_first_run(&self) -> Result<StandIn> {
        self.stand_in(RawTensor::of(&self.alias).without_history()?)
    }

    /// This has a version counter of its own, since the second run's writes are taken back.
    pub(super) fn for_second_run(&self) -> Result<StandIn> {
        match RawTensor::of(&self.alias).dense() {
            Some(dense) => self.stand_in(dense.storage().view(&dense.layout())?),
            None => self.for_first_run(),
        }
    }

    /// The layer gets a leaf only if the input was one, because autocast caches a leaf's casts, and
    /// autograd refuses to write to a leaf.
    fn stand_in(&self, alias: Tensor) -> Result<StandIn> {
        let leaf = alias.f_set_requires_grad(self.requires_grad)?;
        if self.is_leaf {
            let given = leaf.shallow_clone();
            return Ok(StandIn { given, leaf });
        }
        let given = leaf.f_internal_unsafe_view(leaf.size())?;
        RawTensor::of(&leaf).version().share_with(&given)?;
        Ok(StandIn { given, leaf })
    }
}
