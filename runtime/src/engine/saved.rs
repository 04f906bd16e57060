//! What autograd holds in place of a saved tensor.
//!
//! libtorch skips its own check for in-place changes once hooks are set, so that check is made here.

use std::sync::Arc;

use parking_lot::Mutex;
use tch::Tensor;
use tch_checkpoint_bridge::{
    self as bridge, Layout, RawTensor, Saved, StorageId, Version, WeakTensor, current_node_name,
    unobserved,
};

use super::backward;
use super::context::{with_context, witness};
use super::shared::{SharedTape, TapeState};
use crate::base::error::{Error, Result};
use crate::tape::record::{self, Save};
use crate::tape::{SavedAt, Unpacking};

/// A tensor's version counter, and its count when autograd saved the tensor.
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

    /// Fails as the plain run would if the tensor, which has this shape, has been changed in place.
    pub(crate) fn check(&self, shape: &[i64]) -> Result<()> {
        let now = self.counter.current();
        if now == self.saved {
            return Ok(());
        }
        Err(Error::SavedChanged {
            shape: shape.to_vec(),
            node: current_node_name(),
            saved: self.saved,
            now,
        })
    }
}

pub(super) fn pack(shared: Arc<SharedTape>, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
    let version = SavedVersion::new(tensor.version());
    let mut state = shared.state.lock();
    let place = state.place();
    let Some(dense) = tensor.dense() else {
        let tensor = Mutex::new(unobserved(|| tensor.without_history())?);
        return Ok(Box::new(SavedAlias {
            place,
            tensor,
            version,
        }));
    };
    let (recorder, tape) = state.recording();
    let save = record::save(recorder, tape, dense).map_err(|error| error.at(place))?;
    drop(state);
    with_context(|context| {
        if let Some(storages) = &mut context.saved_storages {
            storages.push(dense.storage());
        }
    });
    let input = (!tensor.is_saved_as_result()).then(|| tensor.downgrade());
    Ok(Box::new(SavedValue {
        shared,
        save,
        place,
        storage: dense.storage_id(),
        layout: dense.layout(),
        version,
        input,
    }))
}

/// A dense tensor, which is a view of one of the tape's values.
struct SavedValue {
    shared: Arc<SharedTape>,
    save: Save,
    place: &'static str,
    /// The storage that the tensor was on when it was saved.
    storage: StorageId,
    layout: Layout,
    version: SavedVersion,
    /// The plain run saves an operator's input itself, and so follows that tensor through `set_data`.
    input: Option<WeakTensor>,
}

impl SavedValue {
    fn rebuild(&self) -> Result<Tensor> {
        let mut state = self.shared.state.lock();
        backward::reach_tape(&self.shared, &mut state);
        drop(state);
        // These may wait for other processes, so they come before any error of this one's own.
        for hook in &self.save.before_unpack {
            hook.run()?;
        }
        self.version.check(self.layout.sizes())?;
        let moved = self.moved_input();

        let state = &mut *self.shared.state.lock();
        self.note_full_checks(state);
        let mut held = self.save.saver.0.held_for_savers();
        if held.is_none() {
            held = state.settled.get(&self.save.id).cloned();
        }
        let unpacking = Unpacking {
            saved: SavedAt {
                span: self.save.span,
                id: self.save.id,
            },
            device: self.layout.device(),
            needs_value: held.is_none() && moved.is_none(),
            is_inside_region: state.is_in_region(),
        };
        let replayed = state.replayer.unpack(&mut state.tape, unpacking)?;
        if let Some(moved) = &moved {
            return Ok(RawTensor::of(moved).without_history()?);
        }
        let storage = match held {
            Some(held) => held.get()?,
            None => replayed.expect("a saved tensor is held or has a value"),
        };
        let tensor = storage.view(&self.layout)?;
        if unpacking.needs_value
            && unpacking.is_inside_region
            && let Some(value) = state.tape.graph.saved[self.save.id]
            && let Some(dense) = RawTensor::of(&tensor).dense()
        {
            let (recorder, tape) = state.recording();
            record::adopt(recorder, tape, dense, value)?;
        }
        self.version.counter.share_with(&tensor)?;
        Ok(tensor)
    }

    /// Backward goes through the regions around this tensor, so their full checks take place.
    fn note_full_checks(&self, state: &TapeState) {
        for span in state.tape.graph.spans.ancestry(self.save.span) {
            if let Some(region) = state.tape.regions.get(&span)
                && region.check.is_full()
            {
                region.site_in_step.note_checked_in_full();
            }
        }
    }

    /// The saved tensor itself, if `set_data` has given it other elements.
    fn moved_input(&self) -> Option<Tensor> {
        let tensor = self.input.as_ref()?.upgrade();
        if !tensor.defined() {
            return None;
        }
        if let Some(now) = RawTensor::of(&tensor).dense()
            && now.storage_id() == self.storage
            && now.layout().reads_like(&self.layout)
        {
            return None;
        }
        Some(tensor)
    }
}

impl Saved for SavedValue {
    fn unpack(&self) -> bridge::Result<Tensor> {
        let tensor = unobserved(|| self.rebuild()).map_err(|error| error.at(self.place))?;
        if let Some(witness) = witness() {
            witness.see_unpacked(self.storage, RawTensor::of(&tensor));
        }
        Ok(tensor)
    }
}

impl Drop for SavedValue {
    fn drop(&mut self) {
        let state = &mut *self.shared.state.lock();
        state.replayer.drop_saved(&mut state.tape, self.save.id);
        state.settled.remove(&self.save.id);
    }
}

/// Any other tensor, such as a sparse one, which is held as the plain run would hold it.
struct SavedAlias {
    place: &'static str,
    /// A `Tensor` is not `Sync`, and autograd may unpack on any thread.
    tensor: Mutex<Tensor>,
    version: SavedVersion,
}

impl Saved for SavedAlias {
    fn unpack(&self) -> bridge::Result<Tensor> {
        let tensor = self.tensor.lock();
        let shape = RawTensor::of(&tensor).shape();
        self.version
            .check(&shape)
            .map_err(|error| error.at(self.place))?;
        Ok(tensor.shallow_clone())
    }
}
