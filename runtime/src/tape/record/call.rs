//! Puts operators on the tape as they run.
//!
//! An operator that will not be replayed is skipped. Its results are then unknown to the tape, like
//! the region's inputs, and are held if anything needs them.

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Call, Captured, Dense, Device, RawTensor, Stream};

use super::deposit::offer_input;
use super::dropout::{record_mask, record_scaled_mask};
use super::factory::record_empty;
use super::operands::read;
use super::outputs::{FinishedCall, add_operator};
use super::recorder::{OpenRegion, Recorder};
use super::slots::Content;
use super::writes::{Start, Write, find_writes, protect_holders};
use crate::base::error::Result;
use crate::base::site::check::Check;
use crate::graph::{ValueId, Values};
use crate::keep::{Forward, StepInput};
use crate::op::{Access, Operator, Role};
use crate::storage::writes::{dense_operands, written};
use crate::tape::lasting::Tape;
use crate::tape::random::Randomness;
use crate::tape::repeats::repeats;
use crate::tape::source::{Origin, QuantizedOperand, RecordedCall, Source};

#[derive(PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// The caller runs the call if it has not run, and then calls `note_skipped`. The call may block,
    /// as a collective does, so that happens without the tape's lock.
    Skipped,
}

/// Where a call runs.
#[derive(Clone, Copy)]
struct Queue {
    device: Device,
    /// The CPU has no stream.
    stream: Option<Stream>,
}

/// A call that is about to go on the tape.
struct Accepted<'a> {
    operator: &'static Operator,
    captured: Captured,
    queue: Queue,
    writes: &'a [Write],
}

pub(crate) fn record_call(
    recorder: &mut Recorder,
    tape: &mut Tape,
    operator: &'static Operator,
    call: &mut Call<'_>,
) -> Result<Outcome> {
    before_operator(recorder, tape, operator, call)?;
    let open = recorder.regions.innermost_mut();
    let is_held = holds_results(open, operator);
    // A device that does not exist is for the operator to complain about.
    let Ok(device) = call.device() else {
        return skip(recorder, tape, operator, call);
    };
    if !open.keeping.is_on(device) {
        let input = StepInput::of(call, device);
        open.keeping.move_to(device, input);
        open.region
            .step
            .see_device(device, input, &open.region.policy);
    }
    let mut add_ons = tape.add_ons.iter();
    let destination = || add_ons.find_map(|add_on| add_on.destination(&open.region, device));
    tape.keepers
        .begin_operator(&mut open.keeping, device, destination);
    if is_held {
        return skip(recorder, tape, operator, call);
    }
    if operator.hides_draws_on(device) {
        call.look_inside();
        return Ok(Outcome::Done);
    }
    if operator.role == Role::Empty && !operator.writes {
        record_empty(recorder, tape, call)?;
        return Ok(Outcome::Done);
    }

    let writes = find_writes(recorder, tape, operator, call)?;
    let starts_from_held = writes.iter().any(|write| write.start == Start::Held);
    if starts_from_held && !operator.returns_new_tensors {
        return skip(recorder, tape, operator, call);
    }
    let Some(queue) = queue_of(recorder, tape, operator, call, device) else {
        return skip(recorder, tape, operator, call);
    };
    if operator.role == Role::DrawsMask
        && device.is_cpu()
        && let [write] = &writes[..]
        && write.start == Start::Blank
    {
        protect_holders(recorder, tape, operator, call, &writes)?;
        let is_packed = record_mask(recorder, tape, call, write)?;
        return Ok(if is_packed {
            Outcome::Done
        } else {
            Outcome::Skipped
        });
    }
    if operator.may_leave_gaps {
        call.zero_allocations();
    }
    let Some(captured) = call.capture() else {
        return skip(recorder, tape, operator, call);
    };

    let accepted = Accepted {
        operator,
        captured,
        queue,
        writes: &writes,
    };
    let mut operands = Values::new();
    let outcome = run_and_record(recorder, tape, call, accepted, &mut operands);
    for operand in operands {
        tape.release(operand);
    }
    outcome
}

/// The user's code has run since the last operator, and may have dropped tensors or saved them.
fn before_operator(
    recorder: &mut Recorder,
    tape: &mut Tape,
    operator: &Operator,
    call: &Call<'_>,
) -> Result<()> {
    recorder.watcher.poll(tape);
    if !tape.add_ons.is_empty() {
        for tensor in dense_operands(call) {
            offer_input(recorder, tape, tensor)?;
        }
    }
    let open = recorder.regions.innermost_mut();
    for add_on in &mut tape.add_ons {
        add_on.before_operator(&open.region, operator);
    }
    let forward = Forward {
        graph: &tape.graph,
        values: &tape.sources,
    };
    tape.keepers.before_operator(&open.keeping, forward);
    Ok(())
}

/// Whether the region has a reason of its own not to replay this call.
fn holds_results(open: &mut OpenRegion, operator: &Operator) -> bool {
    let is_selected = match &open.region.policy.keep {
        Some(keep) => open.selection.selects(keep, operator),
        None => false,
    };
    is_selected
        || open.region.check == Check::FullOnceSaved
        || open.unrepeatable_operators.contains(&operator.name)
}

fn skip(
    recorder: &mut Recorder,
    tape: &mut Tape,
    operator: &Operator,
    call: &Call<'_>,
) -> Result<Outcome> {
    protect_holders(recorder, tape, operator, call, &[])?;
    Ok(Outcome::Skipped)
}

/// Where the call runs, if replay is sure to repeat it there.
fn queue_of(
    recorder: &mut Recorder,
    tape: &mut Tape,
    operator: &Operator,
    call: &Call<'_>,
    device: Device,
) -> Option<Queue> {
    for (_, tensor) in call.operands() {
        if operator.role == Role::Dequantizes && tensor.is_quantized() {
            continue;
        }
        let tensor = tensor.dense()?;
        if tensor.device() != device && !is_host_scalar(tensor) {
            return None;
        }
        if matches!(recorder.see(tape, tensor).content, Content::Volatile) {
            return None;
        }
    }
    let stream = device.current_stream().ok()?;
    if let Some(stream) = stream {
        match recorder.streams.iter().find(|known| known.device == device) {
            Some(known) if *known != stream => return None,
            Some(_) => {}
            None => recorder.streams.push(stream),
        }
    }
    repeats(operator, call, device).then_some(Queue { device, stream })
}

/// Each value that this puts into `operands` has a reference, which the caller releases in any case.
fn run_and_record(
    recorder: &mut Recorder,
    tape: &mut Tape,
    call: &mut Call<'_>,
    accepted: Accepted<'_>,
    operands: &mut Values,
) -> Result<Outcome> {
    let (operator, writes, device) = (accepted.operator, accepted.writes, accepted.queue.device);
    let mut recorded = Box::new(RecordedCall {
        operator,
        captured: accepted.captured,
        randomness: Randomness::None,
        stream: accepted.queue.stream,
        layouts: SmallVec::with_capacity(call.operands().len()),
        origins: Default::default(),
        quantized: None,
    });
    read_operands(recorder, tape, call, writes, &mut recorded, operands)?;
    protect_holders(recorder, tape, operator, call, writes)?;

    let is_causal = operator
        .causal_argument
        .is_some_and(|index| call.number_argument(index).is_ok_and(|flag| flag != 0.0));
    let Some(randomness) = Randomness::run(operator.draws, device, call)? else {
        return Ok(Outcome::Skipped);
    };
    recorded.randomness = randomness;
    let has_resized = writes
        .iter()
        .any(|write| write.storage.bytes() != write.bytes);
    let can_be_replayed = |result: &RawTensor| match result.dense() {
        Some(result) => result.device() == device || (is_host_scalar(result) && !operator.writes),
        None => false,
    };
    if has_resized || !call.results().all(can_be_replayed) {
        return Ok(Outcome::Skipped);
    }
    if let (Role::DividesInPlace, [write]) = (operator.role, writes)
        && record_scaled_mask(recorder, tape, write, operands, &recorded.layouts)?
    {
        return Ok(Outcome::Done);
    }

    let finished = FinishedCall {
        call,
        device,
        operands,
        writes,
        is_causal,
    };
    add_operator(recorder, tape, recorded, &finished)?;
    // A patch leaves the new version held too, and a full check must watch that.
    let region = recorder.regions.innermost();
    for (_, tensor) in written(operator, call) {
        let tracked = recorder.slots.see(tape, region, tensor).tracked();
        recorder
            .watcher
            .watch_held(region, &tensor.storage(), tracked)?;
    }
    Ok(Outcome::Done)
}

/// Finds each operand's value, and notes in `recorded` how the call reads and writes it.
fn read_operands(
    recorder: &mut Recorder,
    tape: &mut Tape,
    call: &Call<'_>,
    writes: &[Write],
    recorded: &mut RecordedCall,
    operands: &mut Values,
) -> Result<()> {
    let mut overwritten = Values::from_elem(ValueId::new(0), writes.len());
    for (argument, raw) in call.operands() {
        let Some(tensor) = raw.dense() else {
            recorded.quantized = Some(Box::new(QuantizedOperand {
                counter: raw.version(),
                count_in_forward: raw.version().current(),
                shape: raw.shape(),
            }));
            continue;
        };
        let access = recorded.operator.access(argument);
        let write = writes
            .iter()
            .position(|write| write.storage.id() == tensor.storage_id());
        let is_blank = write.is_some_and(|index| writes[index].start == Start::Blank);
        let value = if is_blank || access == Access::Shape {
            let span = recorder.regions.innermost().span;
            tape.add_value(
                span,
                Source::Blank(tensor.device()),
                tensor.storage().bytes(),
            )
        } else {
            let value = read(recorder, tape, tensor)?;
            tape.graph.retain(value);
            value
        };
        if let Some(index) = write
            && access.writes()
        {
            overwritten[index] = value;
        }
        operands.push(value);
        let mut layout = tensor.layout();
        if !recorded.operator.may_ask_for_gradients {
            layout = layout.without_gradient();
        }
        recorded.layouts.push(layout);
    }
    recorded
        .origins
        .extend(overwritten.into_iter().map(Origin::WrittenOver));
    Ok(())
}

/// Kernels on any device take single numbers on the host, and some return them.
fn is_host_scalar(tensor: Dense<'_>) -> bool {
    tensor.device().is_cpu() && tensor.layout().is_one_element()
}
