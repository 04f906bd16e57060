//! Routes libtorch's callbacks into the runtime.

use tch_checkpoint_bridge::{self as bridge, Call, Kernel, RawTensor, Saved, Schema};

use super::backward::{Backward, StepEnd};
use super::context::{Activity, activity, with_context};
use super::foresight::make_room_for;
use super::{saved, settle};
use crate::base::error::Error;
use crate::op::{Operator, Role};
use crate::record::Outcome;
use crate::storage::tracked::TrackedStorage;
use crate::storage::writes::protect;

/// The process's observer, with what it calls at the end of each step.
pub(crate) struct Hooks(pub(crate) StepEnd);

impl bridge::Observer for Hooks {
    fn kernel(&self, schema: &Schema) -> Option<&'static dyn Kernel> {
        Some(Box::leak(Box::new(Operator::new(schema)?)))
    }

    fn is_packing(&self) -> bool {
        match activity() {
            Some(Activity::Recording(_)) => true,
            Some(Activity::Intercepted(interceptor)) => interceptor.is_packing(),
            Some(Activity::Paused) | None => false,
        }
    }

    fn pack(&self, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
        match activity() {
            Some(Activity::Recording(forward)) => saved::pack(forward, tensor),
            Some(Activity::Intercepted(interceptor)) => interceptor.pack(tensor),
            Some(Activity::Paused) | None => Err(bridge::Error("no region is open".into())),
        }
    }

    fn begin_backward(&self, creates_graph: bool) -> Box<dyn bridge::Backward> {
        Box::new(Backward::begin(creates_graph, self.0))
    }

    fn before_set_data(&self, tensor: &RawTensor) {
        if let Some(buffer) = tensor
            .dense()
            .and_then(|dense| TrackedStorage::find(dense.storage_id()))
        {
            buffer.before_set_data(tensor.to_tensor());
        }
    }
}

impl Kernel for Operator {
    fn observe(&'static self, call: &mut Call<'_>) -> bridge::Result<()> {
        if self.role == Role::Convolves && !call.device()?.is_cpu() {
            with_context(|context| context.has_convolved = true);
        }
        make_room_for(self, call);
        let forward = match activity() {
            Some(Activity::Recording(forward)) => forward,
            Some(Activity::Intercepted(interceptor)) => return interceptor.observe(self, call),
            // Threads of libtorch's own inherit the dispatch key.
            Some(Activity::Paused) | None => return self.observe_write(call),
        };
        let mut state = forward.state.lock();
        let mut outcome = state.tape.record(self, call);
        if let Ok(Outcome::Skipped) = outcome {
            parking_lot::MutexGuard::unlocked(&mut state, || call.run());
            outcome = state.tape.skip(self, call).and(outcome);
        }
        outcome
            .map(drop)
            .map_err(|error| error.at(state.tape.place()))
    }

    fn sees_writes(&self) -> bool {
        self.writes && !self.is_composite
    }

    fn observe_write(&self, call: &Call<'_>) -> bridge::Result<()> {
        settle::before_write(self, call);
        let describe = |error: Error| error.at(&format!("a tensor that `{}` writes", self.name));
        protect(self, call, |_| false).map(drop).map_err(describe)
    }
}
