//! What the calls on one weight share while their graphs are alive.
//!
//! A weight's gradient is as large as the weight. So only one call at a time may hold one between forward
//! and backward, and all the others add theirs to one buffer, which a further node then passes on.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{Edge, RawTensor, StorageId, Stream, current_backward_id};

use crate::slices::with_backward;

/// The weights for which a call holds a gradient.
static HELD: Mutex<Vec<StorageId>> = Mutex::new(Vec::new());
static BUFFERS: Mutex<Vec<(BufferKey, Weak<SharedBuffer>)>> = Mutex::new(Vec::new());

/// The right to hold a weight's gradient. Its owner also has the weight, so the id is not reused.
pub(super) struct HoldingRight(StorageId);

impl HoldingRight {
    pub(super) fn claim(weight: &Tensor) -> Option<Self> {
        let id = RawTensor::of(weight).dense()?.storage_id();
        let mut held = HELD.lock();
        if held.contains(&id) {
            return None;
        }
        held.push(id);
        Some(Self(id))
    }
}

impl Drop for HoldingRight {
    fn drop(&mut self) {
        HELD.lock().retain(|id| *id != self.0);
    }
}

#[derive(PartialEq, Eq)]
struct BufferKey {
    /// Where the weight's gradient goes.
    edge: (usize, u32),
    /// Autograd orders two streams' work only by the gradients that it passes itself.
    stream: Option<Stream>,
}

/// One total for each backward pass, since threads may go through one graph at once.
type Passes = Mutex<FxHashMap<i64, Tensor>>;

pub(super) struct SharedBuffer {
    /// An alias of the weight, whose node passes on the total.
    weight: Mutex<Tensor>,
    passes: Arc<Passes>,
}

impl SharedBuffer {
    /// There is none if the weight needs no gradient.
    pub(super) fn of(weight: &Tensor) -> Result<Option<Arc<Self>>, TchError> {
        let Some(edge) = Edge::of(weight)? else {
            return Ok(None);
        };
        let stream = match RawTensor::of(weight).dense() {
            Some(dense) => dense.device().current_stream()?,
            None => None,
        };
        let key = BufferKey {
            edge: edge.id(),
            stream,
        };
        let mut buffers = BUFFERS.lock();
        buffers.retain(|(_, buffer)| buffer.strong_count() > 0);
        if let Some(buffer) = buffers
            .iter()
            .find(|(own, _)| *own == key)
            .and_then(|(_, buffer)| buffer.upgrade())
        {
            return Ok(Some(buffer));
        }
        let passes = Arc::<Passes>::default();
        let own_passes = passes.clone();
        // A pass that makes a graph sends its gradients the usual way.
        let alias = with_backward(weight, move |usual| {
            match own_passes.lock().remove(&current_backward_id()) {
                Some(total) if usual.defined() => total.f_add(usual),
                Some(total) => Ok(total),
                None => Ok(usual.shallow_clone()),
            }
        })?;
        let buffer = Arc::new(Self {
            weight: Mutex::new(alias),
            passes,
        });
        buffers.push((key, Arc::downgrade(&buffer)));
        Ok(Some(buffer))
    }

    /// What a call's node must lead to in place of the weight.
    pub(super) fn weight(&self) -> Tensor {
        self.weight.lock().shallow_clone()
    }

    /// The total of this backward pass, which is undefined at first.
    pub(super) fn take(&self) -> Tensor {
        self.passes
            .lock()
            .remove(&current_backward_id())
            .unwrap_or_default()
    }

    pub(super) fn put_back(&self, total: Tensor) {
        self.passes.lock().insert(current_backward_id(), total);
    }
}
