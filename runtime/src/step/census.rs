//! What a thread's training has in memory besides its activations, for the report and for errors.
//!
//! tch does not tell the runtime which tensors are weights. So in a site's first step, the census is
//! *open*: it lists the leaves of autograd's graph, and the tensors with no history that regions read.
//! It has only weak handles to them. Whatever else was in memory when a step began is *other lasting*
//! memory, which is mostly the optimiser's state. Nothing here decides what is kept. Offload only asks
//! which tensors are trained, to know what an optimiser works on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use tch::Tensor;
use tch_checkpoint_bridge::{Dense, Device, Edge, RawTensor, WeakTensor};
use tch_checkpoint_policy::{Offload, Policy};

use crate::base::host::ProcessSize;
use crate::base::lock::LeafLock;
use crate::report::{ADAM_STATES, LastingReport, Tried};
use crate::storage::account::{ByteCounts, Column};

/// A list of this many is not worth pruning. It is about the number of a large model's weights.
const FEW_TENSORS: usize = 512;

/// The census of the thread that last began a step, for a failure on one of libtorch's threads.
static LATEST: LeafLock<Weak<Census>> = LeafLock::new(Weak::new());

#[derive(Default)]
pub(crate) struct Census {
    is_open: AtomicBool,
    entries: LeafLock<Entries>,
}

#[derive(Clone, Default)]
struct Entries {
    /// It is copied out before it is read, since looking at a tensor could end by freeing it.
    weights: Arc<FxHashMap<usize, WeakTensor>>,
    count_when_pruned: usize,
    /// The bytes of those weights when the census was last open.
    weight_bytes_when_listed: usize,
    has_followed_an_input: bool,
    is_in_step: bool,
    /// One for each device of the latest step.
    starts: Vec<Start>,
    step_bytes: Weak<ByteCounts>,
    logits_bytes: usize,
    tried: Tried,
}

/// A device's memory when a step began.
#[derive(Clone, Copy)]
struct Start {
    device: Device,
    in_use: usize,
    gradient_bytes: usize,
}

#[derive(Default)]
struct WeightBytes {
    all: usize,
    trained: usize,
    gradients: usize,
}

/// What the census knows about a device on which an allocation has failed.
pub(crate) struct Counts {
    pub(crate) lasting: LastingReport,
    /// The size of the gradients once they all exist.
    pub(crate) trained_bytes: usize,
    pub(crate) held_bytes: usize,
    pub(crate) logits_bytes: usize,
    pub(crate) is_in_step: bool,
    pub(crate) tried: Tried,
}

/// The bytes in use. On the CPU that is the whole process, since no allocator counts all tensors.
pub(crate) fn bytes_in_use(device: Device) -> Option<usize> {
    if device.is_cpu() {
        let resident = ProcessSize::now()?.resident;
        return Some(resident.saturating_sub(tch_checkpoint_bridge::pooled_cpu_bytes()));
    }
    Some(device.usage().ok()?.current)
}

/// The calls of a step.
impl Census {
    pub(crate) fn open(&self) {
        self.is_open.store(true, Relaxed);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// A region works on `device`, where the step has made `made_bytes` if this is its first.
    pub(super) fn see_device(
        self: &Arc<Self>,
        device: Device,
        made_bytes: usize,
        policy: &Policy,
        step_bytes: &Arc<ByteCounts>,
    ) {
        let mut entries = self.entries.lock();
        if !std::mem::replace(&mut entries.is_in_step, true) {
            entries.starts.clear();
            entries.logits_bytes = 0;
            entries.step_bytes = Arc::downgrade(step_bytes);
            entries.tried = Tried {
                tiles: entries.tried.tiles,
                ..Tried::default()
            };
        }
        entries.tried.peak |= policy.peak.is_some();
        entries.tried.offload |= policy.offloads();
        entries.tried.host |= policy.offload == Some(Offload::Host) && policy.peak.is_some();
        if entries.starts.iter().any(|start| start.device == device) {
            return;
        }
        let listed_bytes = entries.weight_bytes_when_listed;
        drop(entries);

        *LATEST.lock() = Arc::downgrade(self);
        // Most of the weights are gone if the thread has gone on to another model.
        if self.count_weights(None).all <= listed_bytes / 2 {
            self.open();
        }
        let start = Start {
            device,
            in_use: bytes_in_use(device).unwrap_or(0).saturating_sub(made_bytes),
            gradient_bytes: self.count_weights(Some(device)).gradients,
        };
        self.entries.lock().starts.push(start);
    }

    /// An operator reads a tensor that no open region has made.
    pub(crate) fn see_input(&self, tensor: Dense<'_>) {
        if !self.is_open() {
            return;
        }
        if !tensor.has_history() {
            return self.add([tensor.downgrade_base()]);
        }
        // What comes before the first region, such as an embedding, has weights too.
        if !std::mem::replace(&mut self.entries.lock().has_followed_an_input, true)
            && let Ok(Some(edge)) = Edge::of(&tensor.to_tensor())
        {
            self.add_leaves(&edge.leaves());
        }
    }

    pub(crate) fn add_leaves(&self, leaves: &[Tensor]) {
        self.add(Vec::from_iter(
            leaves.iter().map(|leaf| RawTensor::of(leaf).downgrade()),
        ));
    }

    pub(crate) fn add(&self, tensors: impl IntoIterator<Item = WeakTensor>) {
        let mut entries = self.entries.lock();
        let weights = Arc::make_mut(&mut entries.weights);
        weights.extend(tensors.into_iter().map(|tensor| (tensor.id(), tensor)));
        let count = weights.len();
        let is_due = count > 2 * entries.count_when_pruned + FEW_TENSORS;
        drop(entries);
        if is_due {
            self.prune();
        }
    }

    /// Forgets the tensors that are gone. Forwards with no backward would list new inputs for ever.
    fn prune(&self) {
        let mut weights = FxHashMap::clone(&self.weights());
        weights.retain(|_, tensor| tensor.weight().is_some());
        let mut entries = self.entries.lock();
        entries.count_when_pruned = weights.len();
        entries.weights = Arc::new(weights);
    }

    pub(crate) fn note_logits(&self, bytes: usize) {
        let mut entries = self.entries.lock();
        entries.logits_bytes = entries.logits_bytes.max(bytes);
    }

    pub(crate) fn note_tiles(&self) {
        self.entries.lock().tried.tiles = true;
    }

    /// Whether the step under way has a region on an accelerator.
    pub(super) fn is_on_an_accelerator(&self) -> bool {
        let entries = self.entries.lock();
        entries.is_in_step && entries.starts.iter().any(|start| !start.device.is_cpu())
    }

    /// The step has ended or was dropped. Returns the figures of its accelerator, or else the CPU's.
    pub(super) fn end_step(&self) -> Option<LastingReport> {
        if self.is_open.swap(false, Relaxed) {
            self.close();
        }
        let device = self.main_device()?;
        let counts = self.count(device, None)?;
        self.entries.lock().is_in_step = false;
        Some(counts.lasting)
    }

    fn close(&self) {
        self.prune();
        let bytes = self.count_weights(None).all;
        let mut entries = self.entries.lock();
        entries.weight_bytes_when_listed = bytes;
        entries.has_followed_an_input = false;
    }
}

/// The questions of the report and of an error.
impl Census {
    pub(crate) fn latest() -> Option<Arc<Self>> {
        LATEST.lock().upgrade()
    }

    /// The last accelerator of the latest step, or else the CPU.
    pub(crate) fn main_device(&self) -> Option<Device> {
        let entries = self.entries.lock();
        let devices = entries.starts.iter().map(|start| start.device);
        devices.max_by_key(|device| !device.is_cpu())
    }

    /// Counts a device that the latest step has used. After a failure, `in_use` is what it has now.
    pub(crate) fn count(&self, device: Device, in_use: Option<usize>) -> Option<Counts> {
        let entries = self.entries.lock().clone();
        let start = entries.starts.iter().find(|start| start.device == device)?;
        let weights = self.count_weights(Some(device));
        let held_bytes = match entries.step_bytes.upgrade() {
            // What a `peak` has not evicted by the time of a failure is in use by the running code.
            Some(bytes) if entries.tried.peak => bytes.of(Column::Held),
            Some(bytes) => bytes.on_device(),
            None => 0,
        };
        let mut other_bytes = start
            .in_use
            .saturating_sub(start.gradient_bytes + weights.all);
        if let Some(in_use) = in_use
            && !entries.is_in_step
        {
            // The optimiser may have made its state since. Anything beyond that is an evaluation's.
            let rest = in_use.saturating_sub(weights.all + weights.gradients + held_bytes);
            let state_bytes = ADAM_STATES * weights.trained;
            let to_come = if other_bytes < state_bytes {
                state_bytes
            } else {
                0
            };
            other_bytes = rest.min(other_bytes + to_come);
        }
        Some(Counts {
            lasting: LastingReport {
                weight_bytes: weights.all,
                gradient_bytes: weights.gradients,
                other_bytes,
                is_on_cpu: device.is_cpu(),
                unused_bytes: unused_bytes(device),
            },
            trained_bytes: weights.trained,
            held_bytes,
            logits_bytes: entries.logits_bytes,
            is_in_step: entries.is_in_step,
            tried: entries.tried,
        })
    }

    /// The weights that are alive and need a gradient.
    pub(crate) fn trained_weights(&self) -> Vec<Tensor> {
        let all = self.weights();
        let trained = all
            .values()
            .filter(|tensor| tensor.weight().is_some_and(|it| it.is_trained));
        Vec::from_iter(trained.map(WeakTensor::upgrade).filter(Tensor::defined))
    }

    fn weights(&self) -> Arc<FxHashMap<usize, WeakTensor>> {
        self.entries.lock().weights.clone()
    }

    /// Counts the weights on one device, or on all.
    fn count_weights(&self, device: Option<Device>) -> WeightBytes {
        let mut bytes = WeightBytes::default();
        for weight in self.weights().values().filter_map(WeakTensor::weight) {
            if device.is_some_and(|device| device != weight.device) {
                continue;
            }
            bytes.all += weight.bytes;
            if weight.is_trained {
                bytes.trained += weight.bytes;
            }
            if weight.has_gradient {
                bytes.gradients += weight.bytes;
            }
        }
        bytes
    }
}

/// What an accelerator's allocator has beyond the most that it has handed out.
fn unused_bytes(device: Device) -> usize {
    let usage = device.usage().unwrap_or_default();
    usage.reserved.saturating_sub(usage.peak)
}
