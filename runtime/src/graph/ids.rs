//! The numbers by which the parts of a graph are known. Each kind is counted in forward's order.

use std::fmt;

use index_vec::define_index_type;
use smallvec::SmallVec;

define_index_type!(
    /// A value, which is one version of one storage.
    pub(crate) struct ValueId = u32;
);
define_index_type!(
    /// One call of an operator.
    pub(crate) struct OpId = u32;
);
define_index_type!(
    /// A tensor that autograd saved. Backward asks for these from the last to the first.
    pub(crate) struct SavedId = u32;
);
define_index_type!(
    /// A region or a group. Spans are numbered as they begin, so a parent comes before its children.
    pub(crate) struct SpanId = u32;
);

/// The operands or the outputs of one operator, which are seldom more than four.
pub(crate) type Values = SmallVec<[ValueId; 4]>;

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.index())
    }
}
