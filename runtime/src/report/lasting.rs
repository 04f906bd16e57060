//! What stays in memory from one step to the next.

use std::fmt;

use serde::Serialize;

use crate::base::size::size;

/// What a device has besides a step's activations. Checkpointing lowers none of it.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LastingReport {
    /// The trained weights, and the frozen weights and buffers that regions read.
    pub weight_bytes: usize,
    /// The weights' gradients.
    pub gradient_bytes: usize,
    /// All else that was in memory when the step began, such as the optimiser's state. On the CPU,
    /// this takes in the program itself.
    pub other_bytes: usize,
    /// What an accelerator's allocator has beyond the peak of what it has handed out.
    pub unused_bytes: usize,
}

impl fmt::Display for LastingReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of weights, {} of gradients, {} of other lasting memory such as the optimiser's state",
            size(self.weight_bytes),
            size(self.gradient_bytes),
            size(self.other_bytes),
        )
    }
}
