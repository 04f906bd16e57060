//! Puts operators on the tape as they run.
//!
//! An operator that will not be replayed is skipped. Its results are then unknown to the tape, like
//! the region's inputs, and are held if anything needs them.

use smallvec::SmallVec;
use tch::Kind;
use tch_checkpoint_bridge::{Call, Captured, Dense, Device, RawTensor, Storage, Stream};

use super::factory::Untouched;
use super::random::Randomness;
use super::repeats::repeats;
use super::slots::Content;
use super::tape::{Origin, RecordedCall, Replayable, Source, Tape};
use super::writes::{Start, Write};
use crate::base::error::Result;
use crate::op::{Access, Flow, Operator, Role};
use crate::base::site::Check;
use crate::graph::ValueId;
use crate::plan::coverage::Link;
use crate::plan::schedule::Values;
use crate::storage::writes::written;

pub(crate) enum Outcome {
    Done,
    /// The caller runs it, if it has not run, and then calls [`Tape::skip`]. That may block, as a
    /// collective does, and so happens without the tape's lock.
    Skipped,
}

/// Where a call runs. The CPU has no stream.
type Queue = (Device, Option<Stream>);

/// A storage that a call has written or made.
struct Output {
    storage: Storage,
    /// The type of its numbers, unless they are integers.
    kind: Option<Kind>,
    has_gaps: bool,
}

impl Tape {
    pub(crate) fn record(
        &mut self,
        operator: &'static Operator,
        call: &mut Call<'_>,
    ) -> Result<Outcome> {
        self.poll_watched();
        self.split_operands(operator, call)?;
        let region = self.region();
        let keep = region.policy.keep.as_ref();
        let is_kept = keep.is_some_and(|keep| region.keeper.keeps(keep, operator));
        let is_kept = is_kept
            || region.check == Check::OnceSaved
            || region.held_operators.contains(&operator.name);
        if region.policy.offloads() {
            self.traffic.poll();
        }
        self.cut();
        // A device that does not exist is for the operator to complain about.
        let device = call
            .device()
            .ok()
            .inspect(|device| self.see_device(*device, call));
        let Some(device) = device.filter(|_| !is_kept) else {
            return self.protect(operator, call, &[]).map(|()| Outcome::Skipped);
        };
        if operator.hides_draws_on(device) {
            call.look_inside();
            return Ok(Outcome::Done);
        }
        if operator.role == Role::Empty && !operator.writes {
            return self.record_empty(call).map(|()| Outcome::Done);
        }
        let writes = self.find_writes(operator, call)?;
        let is_worth_recording =
            operator.returns_new_tensors || writes.iter().all(|write| write.start != Start::Held);
        let queue = is_worth_recording.then(|| self.queue(operator, call, device));
        let queue = queue.flatten();
        if let (Some((_, None)), Role::DrawsMask, [write]) = (queue, operator.role, &writes[..])
            && write.start == Start::Blank
        {
            return self.record_mask(operator, call, write);
        }
        if queue.is_some() && operator.may_leave_gaps {
            call.zero_allocations();
        }
        let Some(captured) = queue.and_then(|queue| Some((call.capture()?, queue))) else {
            return self.protect(operator, call, &[]).map(|()| Outcome::Skipped);
        };
        let mut operands = Values::new();
        let outcome = self.add_call(operator, call, captured, &writes, &mut operands);
        (operands.into_iter()).for_each(|operand| self.release(operand));
        outcome
    }

    /// Where the call runs, if replay is sure to repeat it there.
    fn queue(&mut self, operator: &Operator, call: &Call<'_>, device: Device) -> Option<Queue> {
        for (_, tensor) in call.operands() {
            if operator.role == Role::Dequantizes && tensor.is_quantized() {
                continue;
            }
            let tensor = tensor.dense()?;
            let is_elsewhere = tensor.device() != device && !is_host_scalar(tensor);
            if is_elsewhere || matches!(self.see(tensor).content, Content::Volatile) {
                return None;
            }
        }
        let stream = device.current_stream().ok()?;
        if let Some(stream) = stream {
            match self.streams.iter().find(|known| known.device == device) {
                Some(known) if *known != stream => return None,
                Some(_) => {}
                None => self.streams.push(stream),
            }
        }
        repeats(operator, call, device).then_some((device, stream))
    }

    /// The caller releases `operands`, however it ends.
    fn add_call(
        &mut self,
        operator: &'static Operator,
        call: &mut Call<'_>,
        (captured, (device, stream)): (Captured, Queue),
        writes: &[Write],
        operands: &mut Values,
    ) -> Result<Outcome> {
        let mut layouts = Vec::with_capacity(call.operands().len());
        let mut overwritten = Values::from_elem(ValueId::new(0), writes.len());
        let mut quantized = None;
        for (argument, raw) in call.operands() {
            let Some(tensor) = raw.dense() else {
                quantized = Some((raw.version(), raw.version().current(), raw.shape()));
                continue;
            };
            let write = (writes.iter()).position(|write| write.storage.id() == tensor.storage_id());
            let is_blank = write.is_some_and(|index| writes[index].start == Start::Blank);
            let value = if is_blank || operator.access(argument) == Access::Shape {
                self.add_value(Source::Blank(tensor.device()), tensor.storage().bytes())
            } else {
                let value = self.read(tensor)?;
                self.graph.retain(value);
                value
            };
            if let Some(index) = write.filter(|_| operator.access(argument).writes()) {
                overwritten[index] = value;
            }
            operands.push(value);
            layouts.push(tensor.layout());
        }
        self.protect(operator, call, writes)?;

        let randomness = Randomness::run(operator.draws, device, call)?;
        let is_resized = (writes.iter()).any(|write| write.storage.bytes() != write.bytes);
        let is_plain = |tensor: &RawTensor| {
            tensor.dense().is_some_and(|tensor| {
                tensor.device() == device || is_host_scalar(tensor) && !operator.writes
            })
        };
        let Some(randomness) = randomness.filter(|_| !is_resized && call.results().all(is_plain))
        else {
            return Ok(Outcome::Skipped);
        };
        if let (Role::DividesInPlace, [write]) = (operator.role, writes)
            && self.divide_mask(write, operands, &layouts)?
        {
            return Ok(Outcome::Done);
        }
        let mut recorded = Box::new(RecordedCall {
            operator,
            captured,
            randomness,
            stream,
            layouts,
            origins: SmallVec::new(),
            quantized,
        });
        recorded
            .origins
            .extend(overwritten.into_iter().map(Origin::WrittenOver));
        self.add_outputs(recorded, call, device, writes, operands)?;
        for (_, tensor) in written(operator, call) {
            let buffer = self.see(tensor).moment.buffer.clone();
            self.watch_held(&buffer, &tensor.storage())?;
        }
        Ok(Outcome::Done)
    }

    /// Adds the operator to the graph, with a value for each write and each new result.
    fn add_outputs(
        &mut self,
        mut recorded: Box<RecordedCall>,
        call: &Call<'_>,
        device: Device,
        writes: &[Write],
        operands: &[ValueId],
    ) -> Result<()> {
        let operator = recorded.operator;
        let mut outputs = SmallVec::<[Output; 3]>::new();
        for (write, origin) in writes.iter().zip(&recorded.origins) {
            let has_gaps = matches!(origin, Origin::WrittenOver(old)
                if self.replayable(*old).is_some_and(|old| old.has_gaps));
            outputs.push(Output {
                storage: write.storage.clone(),
                kind: write.kind,
                has_gaps: has_gaps || operator.is_partly_uninitialised,
            });
        }
        for (index, tensor) in call.results().filter_map(RawTensor::dense).enumerate() {
            if self.see_result(tensor) {
                let (storage, layout) = (tensor.storage(), tensor.layout());
                let has_gaps = !layout.covers(storage.bytes())
                    || index > 0 && operator.is_partly_uninitialised;
                outputs.push(Output {
                    storage,
                    kind: layout.float_kind(),
                    has_gaps,
                });
                recorded.origins.push(Origin::Returned { index, layout });
            }
        }
        if outputs.is_empty() {
            return Ok(());
        }
        let sizes = || outputs.iter().map(|output| output.storage.bytes());
        let cutter = self.cutter(device);
        let region = self.region();
        let mut nanoseconds = 0;
        if region.keeping.is_some() || cutter.is_some() {
            let layouts: SmallVec<[_; 4]> = recorded.layouts.iter().collect();
            nanoseconds = operator.nanoseconds(device, &layouts, sizes().sum());
        }
        let span = region.span;
        let op = self.graph.add_op(span, nanoseconds, operands, sizes());
        if !device.is_cpu() {
            // The writes come first, and are by-products if the call also returns a new tensor.
            let chief = if outputs.len() > writes.len() {
                writes.len()
            } else {
                0
            };
            let flow = self.flow(&recorded, operands, outputs[chief].kind);
            let result = self.graph.first_output(op) + chief;
            self.add_link(operator, Link { op, result, flow });
        }
        self.calls.push(Some(recorded));
        for output in &outputs {
            self.precision = self.precision.max(operator.precision(device, output.kind));
        }
        for output in &outputs {
            let moment = Some(self.slot(output.storage.id()).moment.buffer.now());
            self.sources.push(Source::Replay(Replayable {
                moment,
                kind: output.kind,
                precision: self.precision,
                has_gaps: output.has_gaps,
                ..Replayable::default()
            }));
        }
        if let Some(cutter) = cutter {
            self.add_to_window(cutter, op, sizes().skip(writes.len()).sum());
        }
        let is_constant = operator.role == Role::Constant && !operator.writes && device.is_cpu();
        let constant = is_constant
            .then(|| call.results().next()?.dense())
            .flatten();
        let mut checked = Ok(());
        for (index, (value, output)) in self.graph.outputs_of(op).zip(&outputs).enumerate() {
            let storage = &output.storage;
            let is_held = writes
                .get(index)
                .is_some_and(|write| write.start == Start::Held);
            self.offer_to_budget(value, Some(storage).filter(|_| !is_held));
            match constant.and_then(|tensor| Untouched::constant(value, tensor)) {
                Some(constant) => self.assign(storage.id(), Content::Untouched(constant)),
                None if is_held => self.release(value),
                None => checked = checked.and(self.assign_made(storage, value)),
            }
        }
        checked
    }

    /// How a difference in a call's replayed operands reaches its chief output, of this type.
    fn flow(&self, call: &RecordedCall, operands: &[ValueId], kind: Option<Kind>) -> Flow {
        if kind.is_none() {
            return Flow::Hides;
        }
        let reads_a_part = operands.iter().zip(&call.layouts).any(|(operand, layout)| {
            let operand = &self.graph.values[*operand];
            operand.producer.is_some() && layout.bytes() < operand.bytes
        });
        if reads_a_part {
            call.operator.flow.max(Flow::Saturates)
        } else {
            call.operator.flow
        }
    }
}

/// Kernels on any device take, and some return, single numbers on the host.
fn is_host_scalar(tensor: Dense<'_>) -> bool {
    let layout = tensor.layout();
    layout.device().is_cpu() && layout.is_one_element()
}
