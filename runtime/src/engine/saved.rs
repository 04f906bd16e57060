//! What autograd holds in place of a saved tensor.
//!
//! libtorch skips its own check for in-place changes once hooks are set, so it is made here.

use std::sync::Arc;

use parking_lot::Mutex;
use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, Layout, RawTensor, Saved, StorageId, Version, WeakTensor, current_backward_id,
    current_node_name, unobserved,
};

use super::backward;
use super::context::with_context;
use super::forward::{Forward, State};
use crate::base::error::{Error, Result};
use crate::graph::{SavedId, SpanId};
use crate::storage::bound::get_within_bounds;
use crate::storage::tracked::Saver;
use crate::storage::ranks::Gather;

/// A version counter, and its count when autograd saved the tensor.
pub(crate) struct SavedVersion {
    counter: Version,
    saved: u32,
}

impl SavedVersion {
    pub(crate) fn new(counter: Version) -> Self {
        Self {
            saved: counter.current(),
            counter,
        }
    }

    /// Accepts the changes so far.
    pub(crate) fn renew(&mut self) {
        self.saved = self.counter.current();
    }

    pub(crate) fn check(&self, shape: &[i64]) -> Result<()> {
        match self.counter.current() {
            now if now == self.saved => Ok(()),
            now => Err(Error::SavedChanged {
                shape: shape.to_vec(),
                node: current_node_name(),
                saved: self.saved,
                now,
            }),
        }
    }
}

pub(super) fn pack(forward: Arc<Forward>, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
    let version = SavedVersion::new(tensor.version());
    let mut state = forward.state.lock();
    let place = state.tape.place();
    let Some(dense) = tensor.dense() else {
        let tensor = Mutex::new(unobserved(|| tensor.without_history())?);
        return Ok(Box::new(SavedAlias {
            place,
            tensor,
            version,
        }));
    };
    let (id, saver) = state.tape.save(dense).map_err(|error| error.at(place))?;
    let gather = state.tape.gather();
    drop(state);
    with_context(|context| context.saved.as_mut().map(|all| all.push(dense.storage())));
    Ok(Box::new(SavedValue {
        forward,
        id,
        place,
        layout: dense.layout(),
        version,
        input: (!tensor.is_saved_as_result()).then(|| (tensor.downgrade(), dense.storage_id())),
        saver,
        gather,
    }))
}

/// A dense tensor: a view of one of the tape's values.
struct SavedValue {
    forward: Arc<Forward>,
    id: (SpanId, SavedId),
    place: &'static str,
    layout: Layout,
    version: SavedVersion,
    /// The plain run saves an operator's input itself, and so follows it through `set_data`.
    input: Option<(WeakTensor, StorageId)>,
    saver: Saver,
    gather: Option<Arc<Gather>>,
}

impl SavedValue {
    fn rebuild(&self) -> Result<Tensor> {
        backward::reach(&self.forward, &mut self.forward.state.lock());
        // Before any error of this rank's own, which would leave the others waiting.
        (self.forward.entered.lock()).reach(self.gather.as_ref(), current_backward_id())?;
        self.version.check(self.layout.sizes())?;
        let moved = self.moved();
        let State {
            tape,
            replayer,
            settled,
            ..
        } = &mut *self.forward.state.lock();
        let around = tape.graph.spans.ancestry(self.id.0);
        for region in around.filter_map(|span| tape.regions.get(&span).filter(|it| it.is_checked)) {
            region.account.row.figures.lock().is_compared = true;
        }
        let held = self.saver.0.held_for_savers();
        let held = held.or_else(|| settled.get(&self.id.1).cloned());
        let is_replayed = held.is_none() && moved.is_none();
        let replayed = replayer.unpack(tape, self.id, self.layout.device(), is_replayed)?;
        let tensor = match (&moved, held, replayed) {
            (Some(moved), ..) => return Ok(RawTensor::of(moved).without_history()?),
            (None, Some(held), _) => get_within_bounds(&held)?.view(&self.layout)?,
            (None, None, replayed) => {
                let storage = replayed.expect("a saved tensor is held or has a value");
                let tensor = storage.view(&self.layout)?;
                let value = tape.graph.saved[self.id.1].filter(|_| tape.is_recording());
                if let Some((dense, value)) = RawTensor::of(&tensor).dense().zip(value) {
                    tape.adopt(dense, value)?;
                }
                tensor
            }
        };
        self.version.counter.share_with(&tensor)?;
        Ok(tensor)
    }

    /// The tensor, if `set_data` has given it other elements.
    fn moved(&self) -> Option<Tensor> {
        let (input, storage) = self.input.as_ref()?;
        let input = Some(input.upgrade()).filter(Tensor::defined)?;
        let is_in_place = (RawTensor::of(&input).dense()).is_some_and(|now| {
            now.storage_id() == *storage && now.layout().reads_like(&self.layout)
        });
        (!is_in_place).then_some(input)
    }
}

impl Saved for SavedValue {
    fn unpack(&self) -> bridge::Result<Tensor> {
        unobserved(|| self.rebuild()).map_err(|error| error.at(self.place))
    }
}

impl Drop for SavedValue {
    fn drop(&mut self) {
        let state = &mut *self.forward.state.lock();
        state.replayer.drop_saved(&mut state.tape, self.id);
        state.settled.remove(&self.id.1);
    }
}

/// Any other tensor, held as the plain run would hold it.
struct SavedAlias {
    place: &'static str,
    tensor: Mutex<Tensor>,
    version: SavedVersion,
}

impl Saved for SavedAlias {
    fn unpack(&self) -> bridge::Result<Tensor> {
        let tensor = self.tensor.lock();
        let shape = RawTensor::of(&tensor).shape();
        (self.version.check(&shape)).map_err(|error| error.at(self.place))?;
        Ok(tensor.shallow_clone())
    }
}
