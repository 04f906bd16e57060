//! Adds a call that has run to the graph, with a value for each write and each new result.

use smallvec::SmallVec;
use tch::Kind;
use tch_checkpoint_bridge::{Call, Device, RawTensor, Storage};

use super::factory::constant;
use super::recorder::Recorder;
use super::slots::Content;
use super::writes::{Start, Write};
use crate::base::error::Result;
use crate::graph::coverage::Link;
use crate::graph::{OpId, ValueId};
use crate::keep::Forward;
use crate::op::{Flow, Role};
use crate::storage::tracked::StorageVersion;
use crate::tape::lasting::Tape;
use crate::tape::source::{Origin, RecordedCall, Replayable, Source};

/// A call that has run, and that replay can repeat.
pub(super) struct FinishedCall<'a, 'b> {
    pub(super) call: &'a Call<'b>,
    pub(super) device: Device,
    pub(super) operands: &'a [ValueId],
    pub(super) writes: &'a [Write],
    /// It is attention in which a query skips the later keys, which halves the work.
    pub(super) is_causal: bool,
}

/// A storage that a call has written or made. The writes come first among a call's outputs.
struct Output {
    storage: Storage,
    bytes: usize,
    version: StorageVersion,
    /// The type of its numbers, unless they are integers.
    kind: Option<Kind>,
    has_gaps: bool,
}
type Outputs = SmallVec<[Output; 3]>;

pub(super) fn add_operator(
    recorder: &mut Recorder,
    tape: &mut Tape,
    mut recorded: Box<RecordedCall>,
    finished: &FinishedCall<'_, '_>,
) -> Result<()> {
    let outputs = find_outputs(recorder, tape, &mut recorded, finished);
    if outputs.is_empty() {
        return Ok(());
    }
    let (operator, device) = (recorded.operator, finished.device);
    let open = recorder.regions.innermost_mut();
    let sizes = || outputs.iter().map(|output| output.bytes);
    let mut nanoseconds = 0;
    if open.keeping.ranks_values() {
        nanoseconds = operator.nanoseconds(device, &recorded.layouts, sizes().sum());
        nanoseconds /= if finished.is_causal { 2 } else { 1 };
    }
    let op = tape
        .graph
        .add_op(open.region.span, nanoseconds, finished.operands, sizes());
    if !device.is_cpu() {
        let link = link_of(tape, op, &recorded, &outputs, finished.writes.len());
        tape.coverage
            .add_operator(&mut open.path, operator.name, link);
    }
    tape.calls.push(Some(recorded));
    for output in &outputs {
        recorder.precision = recorder
            .precision
            .max(operator.precision(device, output.kind));
    }
    for output in &outputs {
        tape.sources.push(Source::Replay(Replayable {
            version: Some(output.version.clone()),
            kind: output.kind,
            precision: recorder.precision,
            has_gaps: output.has_gaps,
        }));
    }
    debug_assert_eq!(tape.calls.len(), tape.graph.ops.len());
    debug_assert_eq!(tape.sources.len(), tape.graph.values.len());

    let forward = Forward {
        graph: &tape.graph,
        values: &tape.sources,
    };
    let new_bytes = sizes().skip(finished.writes.len()).sum();
    tape.keepers
        .add_operator(&mut open.keeping, forward, op, new_bytes);

    let makes_constant = operator.role == Role::Constant && !operator.writes && device.is_cpu();
    if makes_constant
        && let Some(tensor) = finished.call.results().next().and_then(RawTensor::dense)
        && let Some(untouched) = constant(tape.graph.first_output(op), tensor)
    {
        let slot = recorder.slots.get(tensor.storage_id());
        slot.assign(tape, Content::Untouched(untouched));
        return Ok(());
    }
    assign_outputs(recorder, tape, op, &outputs, finished.writes)
}

/// Lists the call's outputs, and notes in `recorded` where its new results come from.
fn find_outputs(
    recorder: &mut Recorder,
    tape: &Tape,
    recorded: &mut RecordedCall,
    finished: &FinishedCall<'_, '_>,
) -> Outputs {
    let is_partly_uninitialised = recorded.operator.is_partly_uninitialised;
    let mut outputs = Outputs::new();
    for (write, origin) in finished.writes.iter().zip(&recorded.origins) {
        let mut has_gaps = is_partly_uninitialised;
        if let Origin::WrittenOver(old) = origin
            && let Source::Replay(old) = &tape.sources[*old]
        {
            has_gaps |= old.has_gaps;
        }
        outputs.push(Output {
            storage: write.storage.clone(),
            bytes: write.bytes,
            version: recorder
                .slots
                .get(write.storage.id())
                .tracked()
                .current_version(),
            kind: write.kind,
            has_gaps,
        });
    }
    let span = recorder.regions.innermost().span;
    for (index, tensor) in finished
        .call
        .results()
        .filter_map(RawTensor::dense)
        .enumerate()
    {
        let Some(slot) = recorder.slots.add_result(span, tensor) else {
            continue;
        };
        let (storage, layout) = (tensor.storage(), tensor.layout());
        let bytes = storage.bytes();
        outputs.push(Output {
            storage,
            bytes,
            version: slot.version.clone(),
            kind: layout.float_kind(),
            has_gaps: !layout.covers(bytes) || (index > 0 && is_partly_uninitialised),
        });
        recorded.origins.push(Origin::Returned { index, layout });
    }
    outputs
}

/// Gives each output's slot its new value, and with it the caller's reference.
fn assign_outputs(
    recorder: &mut Recorder,
    tape: &mut Tape,
    op: OpId,
    outputs: &[Output],
    writes: &[Write],
) -> Result<()> {
    // Every reference must find its owner, so an error does not end the loop.
    let mut outcome = Ok(());
    for (index, (value, output)) in tape.graph.outputs_of(op).zip(outputs).enumerate() {
        if writes
            .get(index)
            .is_some_and(|write| write.start == Start::Held)
        {
            // Whoever reads this storage next holds it again, so nothing needs the written copy.
            tape.release(value);
        } else {
            outcome = outcome.and(recorder.assign_made(tape, &output.storage, value));
        }
    }
    outcome
}

/// How a difference in a call's replayed operands reaches its chief output.
fn link_of(
    tape: &Tape,
    op: OpId,
    recorded: &RecordedCall,
    outputs: &[Output],
    write_count: usize,
) -> Link {
    // If the call also returns a new tensor, its writes are by-products.
    let chief = if outputs.len() > write_count {
        write_count
    } else {
        0
    };
    let mut operands = tape.graph.operands_of(op).iter().zip(&recorded.layouts);
    let reads_a_part = operands.any(|(operand, layout)| {
        let operand = &tape.graph.values[*operand];
        operand.producer.is_some() && layout.bytes() < operand.bytes
    });
    let flow = if outputs[chief].kind.is_none() {
        Flow::Hides
    } else if reads_a_part {
        recorded.operator.flow.max(Flow::Saturates)
    } else {
        recorded.operator.flow
    };
    Link {
        op,
        result: tape.graph.first_output(op) + chief,
        flow,
    }
}
