//! Puts operators on the tape as they run.
//!
//! An operator that will not be replayed is simply left off. Its results are then foreign to the
//! tape, like the region's inputs, and are held if anything needs them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Call, Captured, Dense, Device, RawTensor, Saved, StorageId, Stream};

use super::Tape;
use super::boundary::Boundaries;
use super::check::Check;
use super::graph::{Graph, Op, Operand, Origin, Output, Source, ValueId};
use super::random::Randomness;
use super::saved::{SavedAlias, SavedValue};
use super::slots::{Content, Slot, Slots};
use super::writes::{Write, Writes};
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

#[derive(Clone, Copy)]
struct Venue {
    device: Device,
    /// The CPU has none.
    stream: Option<Stream>,
}

impl Recording {
    pub(crate) fn new(region: &Region, boundaries: Boundaries) -> Self {
        let tape = Arc::new(Tape::new(region));
        let length = region.account.site.tape_length.load(Ordering::Relaxed);
        Self {
            graph: Graph::with_room_for(length),
            slots: Slots::with_room_for(length),
            saved: Vec::with_capacity(length),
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
        let venue = is_worth_recording
            .then(|| self.venue(operator, call))
            .flatten();
        if let (Some(venue), [write]) = (venue, &writes[..])
            && venue.device.is_cpu()
            && write.is_fresh
            && operator.draws_a_mask()
        {
            return self.record_mask(operator, call, write);
        }
        match venue.and_then(|venue| Some((venue, call.capture()?))) {
            Some((venue, captured)) => self.record(operator, call, captured, venue, &writes),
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

    /// Where the call runs, if replay is sure to repeat it there.
    fn venue(&mut self, operator: &Operator, call: &Call<'_>) -> Option<Venue> {
        // A device that does not exist is for the operator to complain about.
        let device = call.device().ok()?;
        let is_factory = call.operands().len() == 0 && operator.draws == Draws::Never;
        if is_factory || !operator.is_replayable_on(device) {
            return None;
        }
        for (_, tensor) in call.operands() {
            let tensor = tensor.dense()?;
            let is_elsewhere = tensor.device() != device && !is_host_scalar(tensor);
            if is_elsewhere || self.see(tensor).content == Content::Volatile {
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
        Some(Venue { device, stream })
    }

    fn record(
        &mut self,
        operator: &'static Operator,
        call: &mut Call<'_>,
        captured: Captured,
        Venue { device, stream }: Venue,
        writes: &Writes,
    ) -> Result<()> {
        let first_operand = self.graph.operands.len();
        let overwritten = self.add_operands(call, writes);
        self.protect_holders(operator, call)?;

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
        self.add_outputs(operator, call, writes.iter().zip(overwritten));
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

    /// Returns the value that each of the writes starts from.
    fn add_operands(&mut self, call: &Call<'_>, writes: &Writes) -> SmallVec<[ValueId; 2]> {
        let mut overwritten = SmallVec::from_elem(0, writes.len());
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
        overwritten
    }

    fn add_outputs<'a>(
        &mut self,
        operator: &Operator,
        call: &Call<'_>,
        writes: impl Iterator<Item = (&'a Write, ValueId)>,
    ) {
        for (write, old) in writes {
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
