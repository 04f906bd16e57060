//! Runs one recorded call again, on memory that the user cannot see.

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Device, RawTensor, Replay, Storage};

use super::ready::Ready;
use crate::base::error::{Error, Result};
use crate::graph::schedule::Run;
use crate::graph::{OpId, ValueId};
use crate::keep::peak::limits_an_accelerator;
use crate::keep::reserve::reserve;
use crate::storage::retry::retrying;
use crate::storage::tracked::TrackedStorage;
use crate::tape::check::compare::Replayed;
use crate::tape::lasting::Tape;
use crate::tape::source::{Origin, RecordedCall, Source};

type Storages = SmallVec<[Storage; 4]>;

/// It has the stack of arguments that the calls of one request share.
#[derive(Default)]
pub(super) struct Runner(Replay);

impl Runner {
    /// Runs the call on the stream on which forward ran it, and returns its outputs.
    pub(super) fn run(
        &mut self,
        tape: &Tape,
        ready: &mut Ready,
        call: &RecordedCall,
        run: &Run,
    ) -> Result<Storages> {
        match call.stream {
            Some(stream) => stream.scope(|| self.run_on_current_stream(tape, ready, call, run))?,
            None => self.run_on_current_stream(tape, ready, call, run),
        }
    }

    fn run_on_current_stream(
        &mut self,
        tape: &Tape,
        ready: &mut Ready,
        call: &RecordedCall,
        run: &Run,
    ) -> Result<Storages> {
        let operands = fetch_operands(tape, ready, run.op, call)?;
        // This comes before the call, so that a write in place finds its operand with no other owner.
        for value in &run.frees {
            ready.remove(*value);
        }
        reserve_memory(tape, run.op, call);

        // A comparison may want to run the call once more, but a write uses its operand up.
        let can_run_again = !call.operator.writes;
        let spare_operands = can_run_again.then(|| operands.clone());
        let values = tape.graph.operands_of(run.op);
        let outputs = self.call(call, values, operands)?;
        for (index, (value, storage)) in tape.graph.outputs_of(run.op).zip(&outputs).enumerate() {
            let replayed = Replayed {
                value,
                storage,
                operator: call.operator.name,
            };
            replayed.compare(tape, || match spare_operands.clone() {
                Some(operands) => Ok(Some(self.call(call, values, operands)?.remove(index))),
                None => Ok(None),
            })?;
        }
        Ok(outputs)
    }

    /// Calls the operator on `operands`, which are the storages of `values`.
    fn call(
        &mut self,
        call: &RecordedCall,
        values: &[ValueId],
        mut operands: Storages,
    ) -> Result<Storages> {
        let operator = call.operator.name;
        let mut outputs = Storages::new();
        for origin in &call.origins {
            if let Origin::WrittenOver(old) = origin {
                outputs.push(make_writable(values, *old, &mut operands)?);
            }
        }
        let mut collect_results = |results: &[&RawTensor]| {
            for origin in &call.origins {
                let Origin::Returned { index, layout } = origin else {
                    continue;
                };
                match results.get(*index).and_then(|result| result.dense()) {
                    Some(result) if result.layout().reads_like(layout) => {
                        outputs.push(result.storage())
                    }
                    _ => return Err(Error::ReplayDiffers { operator }),
                }
            }
            Ok(())
        };
        // Each attempt starts from the recorded state of the generator.
        let device = call.stream.map_or(Device::CPU, |stream| stream.device);
        retrying(device, call.operator.can_repeat(), || {
            let tensors = operands.iter().zip(&call.layouts);
            call.randomness.replay(operator, |generator| {
                self.0
                    .run(&call.captured, tensors, generator, &mut collect_results)?
            })
        })?;
        Ok(outputs)
    }
}

fn reserve_memory(tape: &Tape, op: OpId, call: &RecordedCall) {
    if let Some(stream) = call.stream
        && limits_an_accelerator()
    {
        let outputs = tape.graph.outputs_of(op);
        let output_bytes = outputs.map(|value| tape.graph.values[value].bytes).sum();
        reserve(
            stream.device,
            call.operator,
            &call.layouts,
            Some(output_bytes),
        );
    }
}

fn fetch_operands(
    tape: &Tape,
    ready: &mut Ready,
    op: OpId,
    call: &RecordedCall,
) -> Result<Storages> {
    let lost = |shape: &[i64]| Error::InputLost {
        shape: shape.to_vec(),
        operator: call.operator.name,
    };
    if let Some(quantized) = &call.quantized
        && quantized.counter.current() != quantized.count_in_forward
    {
        return Err(lost(&quantized.shape));
    }
    let mut operands = Storages::new();
    for (value, layout) in tape.graph.operands_of(op).iter().zip(&call.layouts) {
        operands.push(fetch(tape, ready, *value)?.ok_or_else(|| lost(layout.sizes()))?);
    }
    Ok(operands)
}

/// A value that needs no operator to run. There is none if an unseen write has destroyed it.
fn fetch(tape: &Tape, ready: &mut Ready, value: ValueId) -> Result<Option<Storage>> {
    if let Some(storage) = ready.get(value) {
        return Ok(Some(storage.clone()));
    }
    let bytes = tape.graph.values[value].bytes;
    let compare = |storage: &Storage, operator| {
        let replayed = Replayed {
            value,
            storage,
            operator,
        };
        replayed.compare(tape, || Ok(None))
    };
    match &tape.sources[value] {
        Source::Held(held) => match held.read()? {
            Some(storage) => ready.insert_counted(value, storage),
            None => return Ok(None),
        },
        Source::Deposited(deposited) => ready.insert_counted(value, deposited.bytes.fetch()?),
        Source::Mask(mask) => {
            let storage = mask.unpack()?;
            compare(&storage, "bernoulli_")?;
            ready.insert_made(value, storage);
        }
        Source::Zeros(device) => {
            let storage = Storage::allocate(*device, bytes)?;
            storage.zero()?;
            compare(&storage, "empty")?;
            ready.insert_made(value, storage);
        }
        Source::Blank(device) => ready.insert_made(value, Storage::allocate(*device, bytes)?),
        Source::Replay(_) | Source::Unneeded => unreachable!("the schedule counts every use"),
    }
    Ok(ready.get(value).cloned())
}

/// A saved tensor's value, ready for this thread's stream.
pub(super) fn hand_out(tape: &Tape, ready: &mut Ready, value: ValueId) -> Result<Storage> {
    let storage = fetch(tape, ready, value)?.expect("no saved tensor stands for a held value");
    if let Some(own) = tape.stream_of(value)
        && let Some(current) = storage.device().current_stream()?
        && current != own
    {
        current.wait_for(own)?;
        storage.used_on(current)?;
    }
    Ok(storage)
}

/// Puts all of the operands whose value is `old` onto one storage that nothing else can see.
fn make_writable(values: &[ValueId], old: ValueId, operands: &mut [Storage]) -> Result<Storage> {
    let aliases = (0..values.len()).filter(|index| values[*index] == old);
    let aliases: SmallVec<[usize; 2]> = aliases.collect();
    let storage = &operands[aliases[0]];
    // A storage that is tracked could be found again, and be taken for its old value.
    if aliases.len() == 1 && storage.is_unique() && TrackedStorage::find(storage.id()).is_none() {
        return Ok(storage.clone());
    }
    let copy = storage.duplicate()?;
    for index in aliases {
        operands[index] = copy.clone();
    }
    Ok(copy)
}
