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

    /// It is a leaf only if the input was: autocast caches a leaf's casts, and autograd refuses to
    /// write to one. The first run's writes count on the input's version, and the second's do not.
    pub(super) fn stand_in(&self, is_first_run: bool) -> Result<StandIn> {
        let raw = RawTensor::of(&self.alias);
        let alias = match raw.dense().filter(|_| !is_first_run) {
            Some(dense) => dense.storage().view(&dense.layout())?,
            None => raw.without_history()?,
        };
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
