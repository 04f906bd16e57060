//! Forward cannot return an error, so a region that must not run saves one in place of each tensor.

use std::sync::Arc;

use tch::Tensor;
use tch_checkpoint_bridge::{self as bridge, Call, Kernel, RawTensor, Saved};

use super::context::{Interceptor, is_intercepted};
use super::guard::{Guard, intercept};
use crate::op::Operator;

/// Turns all that autograd saves while the guard lives into this error, which backward then returns.
pub(crate) fn refuse(error: bridge::Error) -> Guard {
    if is_intercepted() {
        return Guard::default();
    }
    intercept(Arc::new(Refusal(error)))
}

struct Refusal(bridge::Error);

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
