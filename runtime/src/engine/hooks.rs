//! Routes libtorch's callbacks into the runtime.
//!
//! | The bridge installs | To hear of |
//! | --- | --- |
//! | A subclass of autograd's engine | Each saved tensor, and the start and end of backward |
//! | A kernel for each operator on the `Python` dispatch key, below autograd and autocast | A region's operators. On an accelerator, also those between regions, and all once there has been a `peak`. Views fall through |
//! | A kernel for each writing operator on `BackendSelect`, and one for `set_data` | Writes to tracked storages, on any thread |
//! | A wrapper around the CPU's allocator | Each allocation during a step, before it happens, and any that fails |

use std::sync::Once;

use tch_checkpoint_bridge::{
    self as bridge, Call, Device, Kernel, OutOfMemory, RawTensor, RunningPass, Saved, Schema,
    current_backward_id,
};

use super::backward::Backward;
use super::context::{Activity, activity, thread_census, with_context, witness};
use super::setup::{self, AfterOperator, Setup};
use super::shared::SharedTape;
use super::{out_of_memory, saved, settle};
use crate::base::mode::switches;
use crate::keep::Need;
use crate::keep::peak::{guards_an_accelerator, make_room};
use crate::keep::reserve::reserve_for_call;
use crate::op::{Operator, Role};
use crate::storage::tracked::TrackedStorage;
use crate::storage::writes::protect;
use crate::tape::record::{Outcome, note_skipped, record_call};

/// Hooks into libtorch the first time, and after that into any operator that is new.
pub(crate) fn install(setup: &'static Setup) -> bridge::Result<()> {
    static FIRST_TIME: Once = Once::new();
    FIRST_TIME.call_once(|| {
        setup::set(setup);
        let before_allocation = |bytes| make_room(Device::CPU, Need::exactly(bytes));
        bridge::manage_cpu_allocations(before_allocation, !switches().no_pool);
    });
    bridge::install(&Hooks)
}

struct Hooks;

impl bridge::Observer for Hooks {
    fn kernel(&self, schema: &Schema) -> Option<&'static dyn Kernel> {
        if schema.name == "aten::_local_scalar_dense" {
            return Some(&NumberRead);
        }
        Some(Box::leak(Box::new(Operator::new(schema)?)))
    }

    fn is_packing(&self) -> bool {
        let is_packing = with_context(|context| match context.activity() {
            Some(Activity::Recording(_)) => true,
            Some(Activity::Intercepted(interceptor)) => interceptor.is_packing(),
            Some(Activity::Paused) | None => false,
        });
        is_packing.unwrap_or(false)
    }

    fn pack(&self, tensor: &RawTensor) -> bridge::Result<Box<dyn Saved>> {
        if let Some(witness) = witness() {
            witness.see_saved(tensor);
        }
        match activity() {
            Some(Activity::Recording(shared)) => saved::pack(shared, tensor),
            Some(Activity::Intercepted(interceptor)) => interceptor.pack(tensor),
            Some(Activity::Paused) | None => Err(bridge::Error("no region is open".into())),
        }
    }

    fn begin_backward(&self, pass: &RunningPass, creates_graph: bool) -> Box<dyn bridge::Backward> {
        if activity().is_none()
            && let Some(census) = thread_census()
            && census.is_open()
        {
            census.add_leaves(&pass.leaves());
        }
        Box::new(Backward::begin(creates_graph))
    }

    fn before_set_data(&self, tensor: &RawTensor) {
        if let Some(dense) = tensor.dense()
            && let Some(tracked) = TrackedStorage::find(dense.storage_id())
        {
            tracked.before_set_data(tensor.to_tensor());
        }
    }

    fn out_of_memory(&self, failure: &OutOfMemory<'_>) -> bridge::Result<()> {
        out_of_memory::handle(failure)
    }
}

impl Kernel for Operator {
    fn observe(&'static self, call: &mut Call<'_>) -> bridge::Result<()> {
        match witness() {
            Some(witness) => witness.observe(self, call, &mut |call| route(self, call)),
            None => route(self, call),
        }
    }

    fn sees_writes(&self) -> bool {
        self.writes && !self.is_composite
    }

    fn observe_write(&self, call: &Call<'_>) -> bridge::Result<()> {
        settle::before_write(self, call);
        match protect(self, call, |_| false) {
            Ok(_copies) => Ok(()),
            Err(error) => Err(error.at(&format!("a tensor that `{}` writes", self.name))),
        }
    }
}

/// The operator through which Rust code reads a tensor's one number. It makes no value for a tape.
struct NumberRead;

impl Kernel for NumberRead {
    fn observe(&'static self, call: &mut Call<'_>) -> bridge::Result<()> {
        if let Some(witness) = witness()
            && let Some((_, tensor)) = call.operands().next()
        {
            witness.see_read(tensor);
        }
        end_for_add_ons(tell_add_ons(None, call, activity().is_none())?, call);
        Ok(())
    }

    fn sees_writes(&self) -> bool {
        false
    }

    fn observe_write(&self, _: &Call<'_>) -> bridge::Result<()> {
        Ok(())
    }
}

/// Sends a call to where the thread's activity says.
fn route(operator: &'static Operator, call: &mut Call<'_>) -> bridge::Result<()> {
    if operator.role == Role::Convolves && !call.device()?.is_cpu() {
        with_context(|context| context.has_convolved = true);
    }
    let activity = activity();
    out_of_memory::see_call(operator, call, activity.is_none());
    let after = tell_add_ons(Some(operator), call, activity.is_none())?;
    let reservation = reserve_for_call(operator, call);
    match activity {
        Some(Activity::Recording(shared)) => record(&shared, operator, call)?,
        Some(Activity::Intercepted(interceptor)) => interceptor.observe(operator, call)?,
        Some(Activity::Paused) => operator.observe_write(call)?,
        // libtorch's own threads inherit the dispatch key, although they record nothing.
        None => {
            operator.observe_write(call)?;
            // The forward that this thread was watching may have been dropped.
            with_context(|context| context.update_observing());
        }
    }
    if let Some(reservation) = reservation {
        call.run_unless_looking_inside();
        reservation.end(operator, call);
    }
    end_for_add_ons(after, call);
    Ok(())
}

fn tell_add_ons(
    operator: Option<&'static Operator>,
    call: &Call<'_>,
    has_no_activity: bool,
) -> bridge::Result<Vec<AfterOperator>> {
    let mut after = Vec::new();
    // Only under a `peak` on an accelerator does the runtime hear of every operator.
    if guards_an_accelerator() {
        let is_outside = has_no_activity && current_backward_id() < 0;
        for add_on in setup::get().add_ons {
            after.extend(add_on.before_operator(operator, call, is_outside)?);
        }
    }
    Ok(after)
}

fn end_for_add_ons(after: Vec<AfterOperator>, call: &mut Call<'_>) {
    for tell in after {
        call.run_unless_looking_inside();
        tell(call);
    }
}

fn record(
    shared: &SharedTape,
    operator: &'static Operator,
    call: &mut Call<'_>,
) -> bridge::Result<()> {
    let mut state = shared.state.lock();
    let (recorder, tape) = state.recording();
    let outcome = record_call(recorder, tape, operator, call);
    if outcome.map_err(|error| error.at(state.place()))? == Outcome::Done {
        return Ok(());
    }
    drop(state);
    call.run();
    let mut state = shared.state.lock();
    let (recorder, tape) = state.recording();
    note_skipped(recorder, tape, operator, call).map_err(|error| error.at(state.place()))
}
