//! The casts and the softmax of a loss, which wait until the logits are in chunks.

use tch::{Kind, TchError, Tensor};
use tch_checkpoint_bridge::RawTensor;

/// A run of this many elements of any type is a multiple of 16 bytes, the widest load of CUDA's
/// softmax and sums. Rows that lie a multiple of it apart are aligned alike.
pub(super) const ALIGNMENT: i64 = 16;

/// The steps that the user's expression has asked for so far.
#[derive(Default)]
pub(super) struct Deferred {
    steps: Vec<Step>,
    /// The type that the steps give, if they change it.
    kind: Option<Kind>,
}

#[derive(Clone, Copy)]
enum Step {
    Cast(Kind),
    LogSoftmax { classes: i64, kind: Option<Kind> },
}

impl Deferred {
    /// Notes a cast, and returns a stand-in that is laid out as the cast's result would be.
    pub(super) fn cast(&mut self, tensor: &Tensor, kind: Kind) -> Result<Tensor, TchError> {
        let own_kind = tensor.f_kind()?;
        if self.kind == Some(kind) || (self.steps.is_empty() && own_kind == kind) {
            return Ok(tensor.shallow_clone());
        }
        self.steps.push(Step::Cast(kind));
        self.kind = Some(kind);
        if has_no_gaps(tensor) && misalignment(tensor) == 0 {
            return Ok(tensor.shallow_clone());
        }
        // A cast closes the gaps of a slice, and a `view` after it relies on that.
        tensor.f_to_dtype(own_kind, false, true)
    }

    /// Notes a softmax over the last dimension, and returns a stand-in for its result.
    pub(super) fn log_softmax(
        &mut self,
        tensor: &Tensor,
        kind: Option<Kind>,
    ) -> Result<Tensor, TchError> {
        let classes = tensor.size().last().copied().unwrap_or(1);
        self.steps.push(Step::LogSoftmax { classes, kind });
        // With no type given, autocast may choose one.
        self.kind = kind;
        tensor.f_contiguous()
    }

    /// The length of the rows over which the deferred softmax runs, if there is one.
    pub(super) fn softmax_classes(&self) -> Option<i64> {
        self.steps.iter().find_map(|step| match step {
            Step::LogSoftmax { classes, .. } => Some(*classes),
            Step::Cast(_) => None,
        })
    }

    /// Runs the steps on a stand-in, or on some of its rows.
    pub(super) fn run(&self, stand_in: &Tensor) -> Result<Tensor, TchError> {
        let mut tensor = stand_in.shallow_clone();
        for step in &self.steps {
            tensor = match *step {
                Step::Cast(kind) => cast_with_same_alignment(&tensor, kind)?,
                Step::LogSoftmax { classes, kind } => log_softmax(&tensor, classes, kind)?,
            };
        }
        Ok(tensor)
    }
}

/// The softmax over runs of `classes` elements, which reshapes may since have split or joined.
fn log_softmax(tensor: &Tensor, classes: i64, kind: Option<Kind>) -> Result<Tensor, TchError> {
    if tensor.size().last() == Some(&classes) {
        return tensor.f_log_softmax(-1, kind);
    }
    let rows = tensor.f_view([-1, classes])?;
    rows.f_log_softmax(-1, kind)?.f_view_as(tensor)
}

/// A slice that was taken after a cast may begin between two aligned addresses, and a new tensor
/// never does. So the cast gets as many leading elements as put its rows back in those places.
fn cast_with_same_alignment(tensor: &Tensor, kind: Kind) -> Result<Tensor, TchError> {
    let lead = misalignment(tensor);
    if lead == 0 || !tensor.is_contiguous() {
        return tensor.f_to_kind(kind);
    }
    let padded = tensor.f_flatten(0, -1)?.f_constant_pad_nd([lead, 0])?;
    let cast = padded.f_to_kind(kind)?;
    cast.f_narrow(0, lead, tensor.numel() as i64)?
        .f_view_as(tensor)
}

/// How many elements past an aligned address the tensor begins.
fn misalignment(tensor: &Tensor) -> i64 {
    match RawTensor::of(tensor).dense() {
        Some(dense) => dense.layout().offset() % ALIGNMENT,
        None => 0,
    }
}

/// Whether the elements fill one stretch of memory, in any order of the dimensions.
fn has_no_gaps(tensor: &Tensor) -> bool {
    let mut axes = Vec::from_iter(tensor.stride().into_iter().zip(tensor.size()));
    axes.retain(|(_, size)| *size > 1);
    axes.sort_unstable();
    let mut filled = 1;
    for (stride, size) in axes {
        if stride != filled {
            return false;
        }
        filled *= size;
    }
    true
}
