//! Where backward gets each value, and what it takes to run a call again.

use std::sync::Arc;

use index_vec::IndexVec;
use smallvec::SmallVec;
use tch::Kind;
use tch_checkpoint_bridge::{Captured, Device, Layout, Stream, Version};

use super::random::Randomness;
use crate::graph::{SpanId, ValueId};
use crate::keep::LiveValues;
use crate::op::Operator;
use crate::op::precision::Precision;
use crate::storage::fingerprint::Tolerance;
use crate::storage::mask::Mask;
use crate::storage::owned::Elsewhere;
use crate::storage::tracked::{HeldVersion, StorageVersion};

pub(crate) type Sources = IndexVec<ValueId, Source>;

/// Where backward gets a value.
pub(crate) enum Source {
    /// From its producer, unless its storage is still alive.
    Replay(Replayable),
    Held(HeldVersion),
    /// From an add-on that has taken it over.
    Deposited(Deposited),
    /// From a dropout mask that is held at one bit an element.
    Mask(Mask),
    Zeros(Device),
    /// From fresh memory, since its one reader overwrites it or looks only at its shape.
    Blank(Device),
    Unneeded,
}

pub(crate) struct Replayable {
    /// While the storage is alive and still this version, the value needs no replay. There is none
    /// once the recorder has seen the storage overwritten or gone.
    pub(crate) version: Option<StorageVersion>,
    /// The type of its numbers, unless they are integers.
    pub(super) kind: Option<Kind>,
    /// The coarsest precision of the operators up to its producer.
    pub(super) precision: Precision,
    /// A kernel left some of its bytes as they were, so replay need not give the same ones.
    pub(super) has_gaps: bool,
}

pub(crate) struct Deposited {
    pub(super) scope: SpanId,
    pub(super) bytes: Arc<dyn Elsewhere>,
    pub(super) version: StorageVersion,
}

impl Source {
    pub(super) fn is_held(&self) -> bool {
        matches!(self, Self::Held(_))
    }

    /// Whether replay must give all of the value's bytes again.
    pub(super) fn is_comparable(&self) -> bool {
        match self {
            Self::Replay(replayable) => !replayable.has_gaps,
            Self::Mask(_) | Self::Zeros(_) => true,
            Self::Held(_) | Self::Deposited(_) | Self::Blank(_) | Self::Unneeded => false,
        }
    }

    /// How far the value's replay may be off, where kernels do not repeat themselves.
    pub(super) fn rounding_tolerance(&self) -> Tolerance {
        match self {
            Self::Replay(replayable) => Tolerance::Rounding {
                kind: replayable.kind,
                precision: replayable.precision,
            },
            _ => Tolerance::Exact,
        }
    }

    /// The version in which forward made the value, if the value can be replayed.
    pub(crate) fn live_version(&self) -> Option<&StorageVersion> {
        match self {
            Self::Replay(replayable) => replayable.version.as_ref(),
            _ => None,
        }
    }
}

impl LiveValues for Sources {
    fn version(&self, value: ValueId) -> Option<&StorageVersion> {
        self[value].live_version()
    }
}

/// A call without its dense tensors. The graph says which values those are.
pub(super) struct RecordedCall {
    pub(super) operator: &'static Operator,
    pub(super) captured: Captured,
    pub(super) randomness: Randomness,
    /// The stream on which the call ran. The CPU has none.
    pub(super) stream: Option<Stream>,
    /// How the call reads each of its operands' values.
    pub(super) layouts: SmallVec<[Layout; 2]>,
    /// Where each of the call's outputs comes from.
    pub(super) origins: SmallVec<[Origin; 1]>,
    pub(super) quantized: Option<Box<QuantizedOperand>>,
}

pub(super) enum Origin {
    /// The output is the call's result with this index.
    Returned { index: usize, layout: Layout },
    /// The output is the next version of this operand, which the call writes in place.
    WrittenOver(ValueId),
}

/// No layout describes a quantized tensor, so `captured` has the tensor itself. It must not change.
pub(super) struct QuantizedOperand {
    pub(super) counter: Version,
    pub(super) count_in_forward: u32,
    pub(super) shape: Vec<i64>,
}
