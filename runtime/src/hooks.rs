//! Routes libtorch's callbacks into the runtime.

use tch_checkpoint_bridge::{self as bridge, Call, Kernel, RawTensor, Saved, Schema};

use crate::backward::Backward;
use crate::operator::Operator;
use crate::thread;

/// Hooks into libtorch, the first time, and into any operator that is new since the last.
pub(crate) fn install() -> bridge::Result<()> {
    bridge::install(&Hooks)
}

struct Hooks;

impl bridge::Observer for Hooks {
    fn kernel(&self, schema: &Schema) -> Option<&'static dyn Kernel> {
        Some(Box::leak(Box::new(Operator::new(schema)?)))
    }

    fn is_packing(&self) -> bool {
        thread::is_packing()
    }

    fn pack(&self, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
        thread::pack(tensor)
    }

    fn begin_backward(&self) -> Box<dyn bridge::Backward> {
        Box::new(Backward::begin())
    }
}

impl Kernel for Operator {
    fn observe(&'static self, call: &mut Call<'_>) -> bridge::Result<()> {
        thread::observe(self, call)
    }
}
