//! Gives the fused loss its gradients: ahead of backward where that is possible, and else by a second pass.
//!
//! Ahead, the step has no more products than the plain one. Backward has to make the logits again in three
//! cases: each row's loss has a gradient of its own, fp16 needs the loss scale first, or another call
//! already holds a gradient for the weight.

use std::sync::Arc;

use parking_lot::Mutex;
use tch::{Kind, Reduction, TchError, Tensor};
use tch_checkpoint_bridge::{self as bridge, RawTensor, Rerun, attach_rerun, is_grad_enabled};

use super::fused::{FusedLoss, Wanted};
use super::shared_weight::{HoldingRight, SharedBuffer};
use crate::base::error::{Error, Result};
use crate::engine::saved::SavedVersion;
use crate::step::{LiveGraph, SiteInStep};
use crate::tiles::ahead;
use crate::tiles::tiling::{Tiling, shape};

/// The loss, with its history.
pub(super) fn run(loss: FusedLoss, tiling: &Tiling) -> std::result::Result<Tensor, TchError> {
    let only_the_loss = || Wanted {
        loss: true,
        gradients: None,
        of_loss: None,
    };
    let (Some(in_step), true) = (&tiling.in_step, loss.wants_gradients()) else {
        return loss.pass(only_the_loss());
    };
    in_step.site.count_regions(loss.tile_count());
    // The report counts each tile as a call, and the first has been counted.
    for _ in 1..loss.tile_count() {
        in_step.site.count_call();
    }
    let mut inputs = loss.inputs.each().map(Tensor::shallow_clone);
    let can_go_ahead = loss.reduction != Reduction::None && loss.kind != Kind::Half;
    let right = if can_go_ahead && loss.is_wanted.weight {
        HoldingRight::claim(&loss.inputs.weight)
    } else {
        None
    };
    if can_go_ahead && (right.is_some() || !loss.is_wanted.weight) {
        let mut totals = loss.new_totals(Tensor::new())?;
        let value = loss.pass(Wanted {
            gradients: Some(&mut totals),
            ..only_the_loss()
        })?;
        let saved = SavedLoss::new(loss);
        let again = move |gradient: &Tensor| {
            let _held_with_the_totals = &right;
            Ok(saved.checked()?.gradients_with_graph(gradient)?.into_vec())
        };
        ahead::attach(
            &value,
            &inputs,
            totals.gradients.into_vec(),
            Box::new(again),
            in_step,
        )?;
        return Ok(value);
    }

    let value = loss.pass(only_the_loss())?;
    let buffer = SharedBuffer::of(&loss.inputs.weight)?;
    if let Some(buffer) = &buffer {
        inputs[1] = buffer.weight();
    }
    let pending = Pending {
        saved: SavedLoss::new(loss),
        buffer,
        site: in_step.site.clone(),
        _live_graph: in_step.step.add_graph(),
    };
    let node = SecondPass {
        place: &tiling.site.place,
        pending: Mutex::new(Some(pending)),
    };
    attach_rerun(Box::new(node), &inputs, &[value.shallow_clone()])?;
    Ok(value)
}

/// A loss whose tensors must not change before backward, as those that autograd saves must not.
struct SavedLoss {
    loss: FusedLoss,
    versions: Vec<(SavedVersion, Vec<i64>)>,
}

impl SavedLoss {
    fn new(loss: FusedLoss) -> Self {
        let tensors = loss
            .inputs
            .each()
            .into_iter()
            .chain([&loss.labels])
            .chain(&loss.head.class_weights);
        let version = |tensor: &Tensor| {
            (
                SavedVersion::new(RawTensor::of(tensor).version()),
                shape(tensor),
            )
        };
        Self {
            versions: Vec::from_iter(tensors.filter(|tensor| tensor.defined()).map(version)),
            loss,
        }
    }

    fn checked(&self) -> Result<&FusedLoss> {
        for (version, shape) in &self.versions {
            version.check(shape)?;
        }
        Ok(&self.loss)
    }
}

struct SecondPass {
    place: &'static str,
    /// This is emptied when autograd frees the graph.
    pending: Mutex<Option<Pending>>,
}

struct Pending {
    saved: SavedLoss,
    buffer: Option<Arc<SharedBuffer>>,
    site: Arc<SiteInStep>,
    _live_graph: LiveGraph,
}

impl Pending {
    fn gradients(&self, of_loss: &Tensor) -> Result<Vec<Tensor>> {
        if !of_loss.defined() {
            return Ok(Vec::from_iter(
                self.saved.loss.inputs.each().map(|_| Tensor::new()),
            ));
        }
        let loss = self.saved.checked()?;
        if is_grad_enabled() {
            return Ok(loss.gradients_with_graph(of_loss)?.into_vec());
        }
        let earlier = self.buffer.as_ref().map(|buffer| buffer.take());
        let mut totals = loss.new_totals(earlier.unwrap_or_default())?;
        let wanted = Wanted {
            loss: false,
            gradients: Some(&mut totals),
            of_loss: Some(of_loss),
        };
        drop(loss.pass(wanted)?);
        self.site
            .row()
            .note_replayed(std::iter::repeat_n("mm", loss.tile_count()));
        if let Some(buffer) = &self.buffer {
            buffer.put_back(std::mem::take(&mut totals.gradients.weight));
        }
        Ok(totals.gradients.into_vec())
    }
}

impl Rerun for SecondPass {
    fn backward(&self, gradients: &[Tensor]) -> bridge::Result<Vec<Tensor>> {
        let outcome = match &*self.pending.lock() {
            Some(pending) => pending.gradients(&gradients[0]),
            None => Err(Error::GraphFreed),
        };
        outcome.map_err(|error| error.at(self.place))
    }

    fn release(&self) {
        self.pending.lock().take();
    }

    fn refusal(&self) -> Option<String> {
        None
    }
}
