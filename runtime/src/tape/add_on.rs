//! The hooks through which an add-on takes part in one tape.
//!
//! The tape holds what it cannot replay on the device, and an add-on can change that in two ways:
//!
//! - It can *move* a held storage once nothing else owns that, and bring it back on demand. It hears of
//!   each one through [`TapeAddOn::hold`].
//! - It can *take over* an input before the tape holds it, and promise to have its bytes while
//!   backward is within some span. It is asked through [`TapeAddOn::wants_input`].
//!
//! Every hook runs under the tape's lock, but for [`BeforeUnpack`].

use std::sync::Arc;

use tch_checkpoint_bridge::{Dense, Device, Storage};

use super::region::Region;
use crate::base::error::Result;
use crate::graph::{SavedId, SpanId, Spans};
use crate::keep::destination::Destination;
use crate::op::Operator;
use crate::storage::owned::{Elsewhere, OwnedStorage};
use crate::storage::tracked::StorageVersion;

/// Each hook does nothing unless the add-on overrides it. `region` is the innermost open region.
pub(crate) trait TapeAddOn: Send {
    fn begin_region(&mut self, _region: &Region, _spans: &Spans) {}

    /// The region is about to run an operator, whose operands have been offered already.
    fn before_operator(&mut self, _region: &Region, _operator: &Operator) {}

    /// Where a `peak` may move the values that the region makes on `device`, in place of dropping them.
    fn destination(&self, _region: &Region, _device: Device) -> Option<Arc<dyn Destination>> {
        None
    }

    /// The region holds a storage. It may be heard of more than once.
    fn hold(&mut self, _region: &Region, _held: &HeldStorage<'_>) {}

    /// Whether to [take over](Self::take_over) a tensor that the region reads or saves.
    fn wants_input(&mut self, _region: &Region, _input: &Input<'_>) -> bool {
        false
    }

    /// Takes care of a storage's present bytes, so that the tape need not hold them. It may decline.
    fn take_over(
        &mut self,
        _region: &Region,
        _storage: &Storage,
        _version: &StorageVersion,
    ) -> Result<Option<Deposit>> {
        Ok(None)
    }

    /// Autograd has saved a tensor. Returns what must happen before backward gets that back.
    fn save(&mut self, _region: &Region) -> Option<Box<dyn BeforeUnpack>> {
        None
    }

    fn end_region(&mut self, _region: &Region, _is_outermost: bool) {}

    /// No further region will be recorded, and backward may be about to begin.
    fn end_forward(&mut self) {}

    /// Backward has come to this saved tensor, and will go on to the ones before it.
    fn reach(&mut self, _saved: SavedId) {}

    /// A backward pass has ended. One that ran inside a region is followed by more of forward.
    fn end_backward(&mut self, _is_inside_region: bool) {}
}

pub(crate) struct HeldStorage<'a> {
    pub(crate) owned: &'a Arc<OwnedStorage>,
    /// Backward may need the storage for this saved tensor and for later ones, and for no earlier one.
    pub(crate) first_needed_by: SavedId,
    pub(crate) need: Need,
}

/// Whether backward is sure to want a held storage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Certain,
    /// It is an operand, and the region may turn out not to replay that operator.
    Uncertain,
}

pub(crate) struct Input<'a> {
    pub(crate) tensor: Dense<'a>,
    /// The region whose operator made the tensor's storage, if the recorder still knows of one.
    pub(crate) maker: Option<SpanId>,
    pub(crate) spans: &'a Spans,
}

/// A storage's bytes, of which an add-on has taken care.
pub(crate) struct Deposit {
    /// The bytes can be fetched only while backward is within this span.
    pub(crate) scope: SpanId,
    pub(crate) bytes: Arc<dyn Elsewhere>,
    /// What the add-on has on the device in their place. The region holds that.
    pub(crate) remainder: Arc<OwnedStorage>,
}

/// It runs before a saved tensor is unpacked and without the tape's lock, so it may block.
pub(crate) trait BeforeUnpack: Send + Sync {
    fn run(&self) -> Result<()>;
}
