//! The memory that a tile's rows take, counted from its operators.

/// All figures are bytes for the whole tile. Weights and their casts do not count.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    /// All that forward makes.
    pub(crate) made: usize,
    /// About the most that plain code has at one time. Backward has, at each operator, what was saved up
    /// to there, the gradient of its result, and that of its largest operand.
    pub(crate) peak: usize,
    saved: usize,
    /// The two gradients of the latest operator, whose results autograd may yet save.
    latest_gradients: usize,
}

impl Footprint {
    pub(super) fn add_operator(&mut self, result_bytes: usize, largest_operand: usize) {
        self.made += result_bytes;
        self.latest_gradients = result_bytes + largest_operand;
        self.add_saved(0);
    }

    pub(super) fn add_saved(&mut self, bytes: usize) {
        self.saved += bytes;
        self.peak = self.peak.max(self.saved + self.latest_gradients);
    }
}
