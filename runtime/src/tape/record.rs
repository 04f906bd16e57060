//! Puts operators on the tape as they run.
//!
//! An operator that will not be replayed is simply left off. Its results are then foreign to the
//! tape, like the region's inputs, and are held if anything needs them.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Call, Captured, Dense, RawTensor, Saved, StorageId, Stream};

use super::Tape;
use super::boundary::Boundaries;
use super::fingerprint::Check;
use super::graph::{Graph, Op, Operand, Origin, Output, Source, ValueId};
use super::random::Randomness;
use super::saved::{SavedAlias, SavedValue};
use super::slots::{Content, Slot, Slots};
use super::writes::Writes;
use crate::budget::Allowance;
use crate::fault::Result;
use crate::held::Held;
use crate::operator::{Draws, Operator};
use crate::region::Region;

/// A tape that is being written.
pub(crate) struct Recording {
    pub(super) tape: Arc<Tape>,
    pub(super) graph: Graph,
    pub(super) slots: Slots,
    /// The storage behind each tensor that autograd has saved.
    pub(super) saved: Vec<StorageId>,
    pub(super) check: Check,
    pub(super) boundaries: Boundaries,
    /// The one stream of each device on which the tape's operators ran.
    pub(super) streams: SmallVec<[Stream; 1]>,
    allowance: Option<Allowance>,
    /// What the last operator wrote. Autograd bumps the versions after the tape has seen it.
    pub(super) unsettled: SmallVec<[(StorageId, Option<Arc<Held>>); 2]>,
}

impl Recording {
    pub(crate) fn new(region: &Region, boundaries: Boundaries) -> Self {
        let tape = Arc::new(Tape::new(region));
        Self {
            graph: Graph::default(),
            slots: Slots::default(),
            saved: Vec::new(),
            check: region.check,
            boundaries,
            streams: SmallVec::new(),
            allowance: tape.ledger.as_ref().map(|ledger| ledger.allowance()),
            unsettled: SmallVec::new(),
            tape,
        }
    }

    pub(crate) fn pack(&mut self, tensor: &RawTensor) -> Result<Box<dyn Saved>> {
        self.settle();
        let Some(dense) = tensor.dense() else {
            return Ok(Box::new(SavedAlias::new(self.tape.account.site, tensor)?));
        };
        let slot = self.slots.see(dense, &mut self.graph, &self.boundaries);
        slot.is_saved = true;
        let is_rebuilt = slot.rebuilt_value(&self.graph).is_some();
        if !is_rebuilt || self.check.picks(dense) {
            slot.pin.get_or_insert_with(|| dense.storage());
        }
        self.saved.push(dense.storage_id());
        Ok(Box::new(SavedValue::new(&self.tape, dense)))
    }

    /// Runs one call, and records it unless `is_kept` or it is not safe to replay.
    pub(crate) fn observe(
        &mut self,
        operator: &'static Operator,
        call: &mut Call<'_>,
        is_kept: bool,
    ) -> Result<()> {
        self.settle();
        let mut writes = Writes::new();
        if operator.writes {
            writes = self.find_writes(operator, call);
        }
        let can_rebuild_writes = writes
            .iter()
            .all(|write| write.is_rebuilt || write.is_fresh);
        let is_worth_recording = !is_kept && (can_rebuild_writes || operator.returns_new_tensors);
        let stream = match is_worth_recording {
            true => self.replay_stream(operator, call)?,
            false => None,
        };
        if let (Some(None), [write]) = (stream, &writes[..])
            && write.is_fresh
            && operator.draws_a_mask()
        {
            return self.record_mask(operator, call, write);
        }
        match stream.and_then(|stream| Some((stream, call.capture()?))) {
            Some((stream, captured)) => self.record(operator, call, captured, stream, &writes),
            None => {
                self.protect_holders(operator, call)?;
                call.run();
                self.leave_off(operator, call)
            }
        }
    }

    pub(super) fn see(&mut self, tensor: Dense<'_>) -> &mut Slot {
        self.slots.see(tensor, &mut self.graph, &self.boundaries)
    }

    pub(super) fn slot(&mut self, id: StorageId) -> &mut Slot {
        self.slots
            .0
            .get_mut(&id)
            .expect("a storage gets its slot when it is first seen")
    }

    /// If replay is sure to repeat the call: the stream to replay it on, which the CPU lacks.
    fn replay_stream(
        &mut self,
        operator: &Operator,
        call: &Call<'_>,
    ) -> Result<Option<Option<Stream>>> {
        // A device that does not exist is for the operator to complain about.
        let Ok(device) = call.device() else {
            return Ok(None);
        };
        let is_factory = call.operands().len() == 0 && operator.draws == Draws::Never;
        if is_factory || !operator.is_replayable_on(device) {
            return Ok(None);
        }
        for (_, tensor) in call.operands() {
            let Some(tensor) = tensor.dense() else {
                return Ok(None);
            };
            let is_elsewhere = tensor.device() != device && !is_host_scalar(tensor);
            if is_elsewhere || self.see(tensor).content == Content::Volatile {
                return Ok(None);
            }
        }
        let Ok(stream) = device.current_stream() else {
            return Ok(None);
        };
        if let Some(stream) = stream {
            match self.streams.iter().find(|known| known.device == device) {
                Some(known) if *known != stream => return Ok(None),
                Some(_) => {}
                None => self.streams.push(stream),
            }
        }
        Ok(Some(stream))
    }

    fn record(
        &mut self,
        operator: &'static Operator,
        call: &mut Call<'_>,
        captured: Captured,
        stream: Option<Stream>,
        writes: &Writes,
    ) -> Result<()> {
        let first_operand = self.graph.operands.len();
        let mut overwritten = SmallVec::<[ValueId; 2]>::from_elem(0, writes.len());
        for tensor in call.operands().filter_map(|(_, tensor)| tensor.dense()) {
            let write = writes
                .iter()
                .position(|write| write.storage.id() == tensor.storage_id());
            let value = match write.map(|index| &writes[index]) {
                Some(write) if write.is_fresh => self
                    .graph
                    .add_value(Source::Blank(tensor.device()), write.bytes),
                _ => self.read(tensor),
            };
            write.inspect(|index| overwritten[*index] = value);
            self.graph.operands.push(Operand {
                value,
                layout: tensor.layout(),
            });
        }
        self.protect_holders(operator, call)?;

        let device = call.device()?;
        let start = self.clock(stream)?;
        let randomness = Randomness::run(operator.draws, device, call)?;
        let time = start
            .zip(self.clock(stream)?)
            .map(|(start, end)| end - start);
        let is_resized = writes
            .iter()
            .any(|write| write.storage.bytes() != write.bytes);
        let is_plain = |tensor: &RawTensor| {
            tensor.dense().is_some_and(|tensor| {
                tensor.device() == device || is_host_scalar(tensor) && !operator.writes
            })
        };
        let Some(randomness) = randomness.filter(|_| !is_resized && call.results().all(is_plain))
        else {
            self.graph.operands.truncate(first_operand);
            return self.leave_off(operator, call);
        };

        let first_output = self.graph.outputs.len();
        for (write, old) in writes.iter().zip(overwritten) {
            let is_initialised =
                self.graph.values[old].is_initialised && !operator.is_partly_uninitialised;
            // Replay makes even a held storage's write again, on a copy, and throws it away.
            let value = self.add_output(write.bytes, is_initialised, Origin::WrittenOver(old));
            match write.is_fresh || write.is_rebuilt {
                true => self.assign(write.storage.id(), value),
                false => self.slot(write.storage.id()).forget_content(),
            }
        }
        for (index, tensor) in call.results().filter_map(RawTensor::dense).enumerate() {
            let Some(bytes) = self.slots.add_result(tensor).map(|slot| slot.bytes) else {
                continue;
            };
            let layout = tensor.layout();
            let is_initialised =
                layout.covers(bytes) && (index == 0 || !operator.is_partly_uninitialised);
            let value = self.add_output(bytes, is_initialised, Origin::Returned { index, layout });
            self.assign(tensor.storage_id(), value);
        }
        self.graph.ops.push(Op {
            operator,
            call: Some((captured, randomness)),
            stream,
            time,
            operands: first_operand..self.graph.operands.len(),
            outputs: first_output..self.graph.outputs.len(),
        });
        if let ([write], true) = (&writes[..], operator.divides_in_place()) {
            self.fold_division_into_mask(write);
        }
        Ok(())
    }

    /// The time at which all work so far is done, if a budget needs it and may wait for it.
    fn clock(&self, stream: Option<Stream>) -> Result<Option<Instant>> {
        let Some(allowance) = &self.allowance else {
            return Ok(None);
        };
        match stream {
            Some(stream) if allowance.may_synchronise => stream.synchronize()?,
            Some(_) => return Ok(None),
            None => {}
        }
        Ok(Some(Instant::now()))
    }

    pub(super) fn assign(&mut self, storage: StorageId, value: ValueId) {
        let bytes = self.graph.values[value].bytes;
        let is_planned = self
            .allowance
            .as_mut()
            .is_some_and(|allowance| allowance.keeps(value, bytes));
        let slot = self.slot(storage);
        slot.content = Content::Value(value);
        slot.planned = is_planned.then(|| slot.storage.upgrade()).flatten();
    }

    fn read(&mut self, tensor: Dense<'_>) -> ValueId {
        let slot = self.slots.see(tensor, &mut self.graph, &self.boundaries);
        let value = match slot.content {
            Content::Value(value) => value,
            _ => slot.value(&tensor.storage(), &mut self.graph),
        };
        self.graph.values[value].is_read = true;
        value
    }

    fn add_output(&mut self, bytes: usize, is_initialised: bool, origin: Origin) -> ValueId {
        let value = self
            .graph
            .add_value(Source::Replay(self.graph.ops.len()), bytes);
        self.graph.values[value].is_initialised = is_initialised;
        self.graph.outputs.push(Output { value, origin });
        value
    }
}

/// Kernels on any device take, and some return, single numbers on the host.
fn is_host_scalar(tensor: Dense<'_>) -> bool {
    let layout = tensor.layout();
    layout.device().is_cpu() && layout.is_one_element()
}
