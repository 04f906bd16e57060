//! Cuts the logits into runs of rows.

use std::ops::Range;

use tch::{TchError, Tensor};
use tch_checkpoint_bridge::{RawTensor, unobserved};

use super::deferred::ALIGNMENT;
use crate::slices::Slices;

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
    classes: i64,
    ranges: Vec<Range<i64>>,
    slices: Slices,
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
        Some(Self {
            logits,
            classes,
            ranges,
            slices: Slices::of(logits, 0).ok()?,
        })
    }

    pub(super) fn classes(&self) -> i64 {
        self.classes
    }

    /// The rows of each chunk.
    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<i64>> {
        self.ranges.iter().cloned()
    }

    /// A view of some rows, whose gradient goes into the logits' own.
    pub(super) fn take(&self, rows: &Range<i64>) -> Result<Tensor, TchError> {
        let view = self.logits.f_narrow(0, rows.start, rows.end - rows.start)?;
        let chunk = unobserved(|| RawTensor::of(&view).without_history())?;
        self.slices.attach(&chunk, rows)?;
        Ok(chunk)
    }
}
