//! Cuts the logits into runs of rows, and joins the gradients of those runs in one buffer.
//!
//! libtorch's `split` would keep every chunk's gradient and then copy them all into a new tensor,
//! which takes the gradient's memory twice. Here each chunk has an autograd node of its own that
//! leads to the logits. Each node copies its gradient into the buffer and passes on nothing, except
//! the last one to run, which passes on the buffer.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{
    self as bridge, RawTensor, Rerun, attach_rerun, current_backward_id, is_grad_enabled,
    unobserved,
};

use super::deferred::ALIGNMENT;

/// A chunk's backward takes 12 bytes for each logit, so this many add a tenth to the 4 bytes that
/// the whole takes.
const MOST_CHUNKS: i64 = 32;
/// With fewer, logits that are in fp32 already would take no less memory than in the plain call.
const FEWEST_CHUNKS: i64 = 4;

/// The least that one chunk has.
struct Minimum {
    logits: i64,
    rows: i64,
}

/// A softmax of this size takes some 20 times as long as recording a chunk's operators does.
const CPU_MINIMUM: Minimum = Minimum {
    logits: 1 << 18,
    rows: ALIGNMENT,
};
/// CUDA's softmax gives each row to one multiprocessor, of which a large card has about 128. The
/// logits take such a card about as long as the host takes to launch a chunk's kernels.
const ACCELERATOR_MINIMUM: Minimum = Minimum {
    logits: 1 << 22,
    rows: 128,
};
/// Smoothing sums each row. CUDA splits a long row's sum over several blocks, which changes its
/// order, unless there are more than four rows for each multiprocessor. This allows for 255 of those.
const ACCELERATOR_ROWS_FOR_SMOOTHING: i64 = 1024;

fn minimum_for(tensor: &Tensor) -> Option<Minimum> {
    if RawTensor::of(tensor).dense()?.device().is_cpu() {
        Some(CPU_MINIMUM)
    } else {
        Some(ACCELERATOR_MINIMUM)
    }
}

/// Whether the tensor has enough elements for chunks to be worth their time.
pub(super) fn is_large(tensor: &Tensor) -> bool {
    match minimum_for(tensor) {
        Some(minimum) => tensor.numel() as i64 >= FEWEST_CHUNKS * minimum.logits,
        None => false,
    }
}

/// Logits of the shape `[rows, classes]`, and how they are cut.
pub(super) struct Chunks<'a> {
    logits: &'a Tensor,
    gradient: Arc<Gradient>,
}

impl<'a> Chunks<'a> {
    /// There are none if the logits have too few rows.
    pub(super) fn of(logits: &'a Tensor, smooths: bool) -> Option<Self> {
        let (rows, classes) = logits.size2().ok()?;
        let mut minimum = minimum_for(logits)?;
        if smooths && !RawTensor::of(logits).is_on_cpu() {
            minimum.rows = ACCELERATOR_ROWS_FOR_SMOOTHING;
        }
        let fewest_rows = minimum.rows.max(minimum.logits / classes);
        let blocks = rows / ALIGNMENT;
        let count = (rows / fewest_rows).min(MOST_CHUNKS);
        if count < FEWEST_CHUNKS {
            return None;
        }
        // Each chunk begins with a whole block, and the last takes the rows that fill none.
        let start = |chunk: i64| blocks * chunk / count * ALIGNMENT;
        let mut ranges = Vec::from_iter((0..count).map(|chunk| start(chunk)..start(chunk + 1)));
        ranges.last_mut()?.end = rows;
        let gradient = Arc::new(Gradient {
            shape: [rows, classes],
            ranges,
            passes: Mutex::default(),
        });
        Some(Self { logits, gradient })
    }

    pub(super) fn classes(&self) -> i64 {
        self.gradient.shape[1]
    }

    /// The rows of each chunk.
    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<i64>> {
        self.gradient.ranges.iter().cloned()
    }

    /// A view of some rows, whose gradient goes into the buffer.
    ///
    /// Autograd runs the newest node first. So a chunk that is taken right before its operators run
    /// has its gradient copied, and freed, before backward begins on the chunk before it.
    pub(super) fn take(&self, rows: &Range<i64>) -> Result<Tensor, TchError> {
        let view = self.logits.f_narrow(0, rows.start, rows.end - rows.start)?;
        let chunk = unobserved(|| RawTensor::of(&view).without_history())?;
        if is_grad_enabled() && self.logits.requires_grad() {
            let node = ChunkNode {
                rows: rows.clone(),
                gradient: self.gradient.clone(),
            };
            let (inputs, outputs) = ([self.logits.shallow_clone()], [chunk.shallow_clone()]);
            attach_rerun(Box::new(node), &inputs, &outputs)?;
        }
        Ok(chunk)
    }
}

/// The logits' gradient, which all the chunks' nodes share.
struct Gradient {
    shape: [i64; 2],
    ranges: Vec<Range<i64>>,
    /// What has arrived in each backward pass, since threads may go through one graph at once.
    passes: Mutex<FxHashMap<i64, Arrived>>,
}

/// The chunks' gradients that one backward pass has made so far.
#[derive(Default)]
struct Arrived {
    chunks: usize,
    buffer: Tensor,
    /// Instead of the buffer, if the pass makes a graph: each chunk's first row and its gradient.
    pieces: Vec<(i64, Tensor)>,
}

impl Gradient {
    /// Returns the whole gradient if this was its last chunk, and else an undefined tensor.
    fn add(&self, rows: &Range<i64>, piece: &Tensor) -> Result<Tensor, TchError> {
        let pass = current_backward_id();
        // It is out of the map meanwhile, so that an error frees it.
        let mut arrived = self.passes.lock().remove(&pass).unwrap_or_default();
        if is_grad_enabled() {
            arrived.pieces.push((rows.start, piece.shallow_clone()));
        } else {
            if !arrived.buffer.defined() {
                // Made from the piece, because tch cannot name every device.
                let first_row = piece.f_narrow(0, 0, 1)?;
                arrived.buffer = first_row.f_expand(self.shape, false)?.f_empty_like()?;
            }
            let length = rows.end - rows.start;
            let mut place = arrived.buffer.f_narrow(0, rows.start, length)?;
            place.f_copy_(piece)?;
        }
        arrived.chunks += 1;
        if arrived.chunks < self.ranges.len() {
            self.passes.lock().insert(pass, arrived);
            return Ok(Tensor::new());
        }
        if arrived.buffer.defined() {
            return Ok(arrived.buffer);
        }
        arrived.pieces.sort_by_key(|(first_row, _)| *first_row);
        let pieces = Vec::from_iter(arrived.pieces.iter().map(|(_, piece)| piece));
        Tensor::f_cat(&pieces, 0)
    }
}

struct ChunkNode {
    rows: Range<i64>,
    gradient: Arc<Gradient>,
}

impl Rerun for ChunkNode {
    fn backward(&self, gradients: &[Tensor]) -> bridge::Result<Vec<Tensor>> {
        // The chunks' graphs are alike, so either all of them have a gradient or none has.
        if !gradients[0].defined() {
            return Ok(vec![Tensor::new()]);
        }
        Ok(vec![self.gradient.add(&self.rows, &gradients[0])?])
    }

    fn release(&self) {}

    fn refusal(&self) -> Option<String> {
        None
    }
}
