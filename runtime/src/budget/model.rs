//! What a budget knows of a tape.

use super::costs::Costs;

/// A sealed tape, which can replay all that it keeps.
pub(crate) trait Budgeted: Send + Sync {
    /// Lets go of kept values until `bytes` are freed or none is left, and says how many were.
    fn evict(&self, bytes: usize) -> usize;
    fn note_costs(&self, costs: &mut Costs);
    fn model(&self, costs: &Costs) -> Model;
}

/// A tape, reduced to what the choice depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Model {
    pub(crate) ops: Vec<ModelOp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModelOp {
    pub(crate) nanoseconds: u64,
    /// The operands that would themselves have to be kept or replayed, and are not saved.
    pub(crate) operands: Vec<usize>,
    pub(crate) outputs: Vec<ModelValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModelValue {
    pub(crate) id: usize,
    pub(crate) bytes: usize,
    pub(crate) is_saved: bool,
    /// A value that is overwritten in forward cannot be kept.
    pub(crate) is_keepable: bool,
}
