//! Runs one recorded call again, on memory that the user cannot see.

use smallvec::SmallVec;
use tch_checkpoint_bridge::{RawTensor, Replay, Storage};

use super::Ready;
use super::compare::Replayed;
use crate::base::error::{Error, Result};
use crate::graph::{OpId, ValueId};
use crate::record::tape::{Origin, RecordedCall, Source, Tape};
use crate::storage::bound::{binds_an_accelerator, make_room_on_accelerator};
use crate::storage::tracked::TrackedStorage;

type Storages = SmallVec<[Storage; 4]>;

#[derive(Default)]
pub(super) struct Runner(Replay);

impl Runner {
    /// Returns the operator's name, and its outputs.
    pub(super) fn run(
        &mut self,
        tape: &Tape,
        ready: &mut Ready,
        op: OpId,
        frees: &[ValueId],
    ) -> Result<(&'static str, Storages)> {
        let call = (tape.calls[op].as_ref()).expect("a needed operator keeps its call");
        let mut run = || {
            let operands = operands(tape, ready, op, call)?;
            frees.iter().for_each(|value| ready.remove(*value));
            if let Some(stream) = call.stream.filter(|_| binds_an_accelerator()) {
                let made = tape
                    .graph
                    .outputs_of(op)
                    .map(|value| tape.graph.values[value].bytes);
                let (layouts, made) = (Vec::from_iter(&call.layouts), made.sum());
                let bytes = call.operator.most_bytes(&layouts, Some(made));
                make_room_on_accelerator(
                    stream.device,
                    bytes,
                    if call.operator.writes { 0 } else { made },
                );
            }
            let outputs = self.call_and_compare(tape, op, call, operands)?;
            Ok((call.operator.name, outputs))
        };
        match call.stream {
            Some(stream) => stream.scope(run)?,
            None => run(),
        }
    }

    fn call_and_compare(
        &mut self,
        tape: &Tape,
        op: OpId,
        call: &RecordedCall,
        operands: Storages,
    ) -> Result<Storages> {
        let values = tape.graph.operands_of(op);
        // A write uses its operand up.
        let spare_operands = (!call.operator.writes).then(|| operands.clone());
        let outputs = self.call(call, values, operands)?;
        for (index, (value, storage)) in tape.graph.outputs_of(op).zip(&outputs).enumerate() {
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
        let collect = |results: &[&RawTensor]| {
            for origin in &call.origins {
                if let Origin::Returned { index, layout } = origin {
                    let result = results.get(*index).and_then(|result| result.dense());
                    let result = result.filter(|result| result.layout().reads_like(layout));
                    outputs.push(result.ok_or(Error::Differs { operator })?.storage());
                }
            }
            Ok(())
        };
        let bound = operands.iter().zip(&call.layouts);
        call.randomness.replay(operator, |generator| {
            self.0.run(&call.captured, bound, generator, collect)?
        })?;
        Ok(outputs)
    }
}

fn operands(tape: &Tape, ready: &mut Ready, op: OpId, call: &RecordedCall) -> Result<Storages> {
    let lost = |shape: &[i64]| Error::InputLost {
        shape: shape.to_vec(),
        operator: call.operator.name,
    };
    if let Some((version, recorded, shape)) = &call.quantized
        && version.current() != *recorded
    {
        return Err(lost(shape));
    }
    let operands = tape.graph.operands_of(op).iter().zip(&call.layouts);
    operands
        .map(|(value, layout)| fetch(tape, ready, *value)?.ok_or_else(|| lost(layout.sizes())))
        .collect()
}

/// A value that needs no operator to run, unless it is lost.
fn fetch(tape: &Tape, ready: &mut Ready, value: ValueId) -> Result<Option<Storage>> {
    if let Some(storage) = ready.get(value) {
        return Ok(Some(storage.clone()));
    }
    let bytes = tape.graph.values[value].bytes;
    let storage = match &tape.sources[value] {
        Source::Held(hold) => hold.read()?,
        Source::Split(split) => Some(split.get()?),
        Source::Mask(mask) => Some(mask.unpack()?),
        Source::Blank(device) => Some(Storage::allocate(*device, bytes)?),
        Source::Zeros(device) => {
            let storage = Storage::allocate(*device, bytes)?;
            storage.zero()?;
            Some(storage)
        }
        Source::Replay(_) | Source::Unneeded => unreachable!("the schedule counts every use"),
    };
    let added = if matches!(tape.sources[value], Source::Held(_) | Source::Split(_)) {
        0
    } else {
        bytes
    };
    let Some(storage) = storage else {
        return Ok(None);
    };
    let maker = match tape.sources[value] {
        Source::Mask(_) => Some("bernoulli_"),
        Source::Zeros(_) => Some("empty"),
        _ => None,
    };
    if let Some(operator) = maker {
        let replayed = Replayed {
            value,
            storage: &storage,
            operator,
        };
        replayed.compare(tape, || Ok(None))?;
    }
    ready.insert(value, storage.clone(), added);
    Ok(Some(storage))
}

/// A saved tensor's value, ready for this thread's stream.
pub(super) fn hand_out(tape: &Tape, ready: &mut Ready, value: ValueId) -> Result<Storage> {
    let storage = fetch(tape, ready, value)?.expect("no saved tensor stands for a held value");
    let call = tape.graph.values[value].producer;
    if let Some(own) = call.and_then(|op| tape.calls[op].as_ref()?.stream)
        && let Some(current) = (storage.device().current_stream()?).filter(|it| *it != own)
    {
        current.wait_for(own)?;
        storage.used_on(current)?;
    }
    Ok(storage)
}

/// Puts all of an operator's operands on `old` onto one storage that nothing else can see.
fn make_writable(values: &[ValueId], old: ValueId, operands: &mut [Storage]) -> Result<Storage> {
    let aliases = values.iter().zip(operands);
    let aliases = aliases.filter_map(|(value, storage)| (*value == old).then_some(storage));
    let mut aliases: SmallVec<[_; 2]> = aliases.collect();
    // One that has a buffer could be found again, and taken for its old value.
    if let [only] = &aliases[..]
        && only.is_unique()
        && TrackedStorage::find(only.id()).is_none()
    {
        return Ok(Storage::clone(only));
    }
    let copy = aliases[0].duplicate()?;
    aliases.iter_mut().for_each(|alias| **alias = copy.clone());
    Ok(copy)
}
