//! What stays in memory from one step to the next.

use std::fmt;

use serde::Serialize;

use crate::base::size::size;

/// Adam keeps two running averages for each trained weight, each of that weight's size.
pub(crate) const ADAM_STATES: usize = 2;

/// What a device has besides a step's activations. Checkpointing lowers none of it.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LastingReport {
    /// The trained weights, and the frozen weights and buffers that regions read.
    pub weight_bytes: usize,
    /// The weights' gradients. Those that the step allocated are in its peak too.
    pub gradient_bytes: usize,
    /// All else that was in memory when the step began, such as the optimiser's state. On the CPU,
    /// this takes in the program itself.
    pub other_bytes: usize,
    /// What an accelerator's allocator has beyond the peak of what it has handed out.
    pub unused_bytes: usize,
    #[serde(skip)]
    pub(crate) is_on_cpu: bool,
}

impl fmt::Display for LastingReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let example = if self.is_on_cpu {
            "the program itself and the"
        } else {
            "the"
        };
        write!(
            f,
            "{} of weights, {} of gradients, {} of other lasting memory such as {example} optimiser's state",
            size(self.weight_bytes),
            size(self.gradient_bytes),
            size(self.other_bytes),
        )
    }
}
