//! Forward cannot return an error, so a region that must not run saves one in place of each tensor.

use tch::Tensor;
use tch_checkpoint_bridge::{self as bridge, Call, Kernel, RawTensor, Saved};

use crate::op::Operator;
use crate::engine::context::Interceptor;

pub(super) struct Refusal(pub(super) bridge::Error);

impl Interceptor for Refusal {
    fn observe(&self, operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()> {
        operator.observe_write(call)
    }

    fn is_packing(&self) -> bool {
        true
    }

    fn pack(&self, _: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
        Ok(Box::new(Self(self.0.clone())))
    }
}

impl Saved for Refusal {
    fn unpack(&self) -> bridge::Result<Tensor> {
        Err(self.0.clone())
    }
}
