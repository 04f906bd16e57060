//! Runs operators again: each at most once, as late as possible, freeing each value at its last use.

use std::time::Instant;

use smallvec::SmallVec;
use tch_checkpoint_bridge::{RawTensor, Replay, Storage};

use super::Tape;
use super::graph::{Graph, OpId, Origin, Source, Value, ValueId};
use crate::fault::{Fault, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The tape's own saved tensors.
    Saved,
    /// A later tape's input. This tape's own turn is still to come.
    Boundary,
}

/// One trip of backward through a tape.
pub(super) struct Pass {
    purpose: Purpose,
    /// For each value, how many roots and operators still want it.
    uses: Vec<u32>,
    ready: Vec<Option<Storage>>,
    is_scheduled: Vec<bool>,
    is_claimed: Vec<bool>,
}

impl Pass {
    pub(super) fn new(graph: &Graph, roots: &[Option<ValueId>], purpose: Purpose) -> Self {
        let mut uses = vec![0; graph.values.len()];
        let mut ready = vec![None; graph.values.len()];
        for &root in roots.iter().flatten() {
            uses[root] += u32::from(graph.values[root].is_rebuilt());
        }
        for op in (0..graph.ops.len()).rev() {
            let mut must_run = false;
            for output in graph
                .outputs_of(op)
                .iter()
                .filter(|output| uses[output.value] > 0)
            {
                ready[output.value] = graph.values[output.value].shortcut.storage();
                must_run |= ready[output.value].is_none();
            }
            if must_run {
                graph
                    .operands_of(op)
                    .iter()
                    .for_each(|operand| uses[operand.value] += 1);
            }
        }
        let is_scheduled = vec![false; graph.ops.len()];
        Self {
            purpose,
            uses,
            ready,
            is_scheduled,
            is_claimed: vec![false; roots.len()],
        }
    }

    /// The size of the roots that were found alive, although the tape does not hold them.
    pub(super) fn reused_bytes(&self, graph: &Graph, roots: &[Option<ValueId>]) -> usize {
        let roots = roots.iter().flatten().copied();
        let is_reused =
            |root: &ValueId| self.ready[*root].is_some() && graph.values[*root].outlived_region;
        let mut reused: SmallVec<[_; 8]> = roots.filter(is_reused).collect();
        reused.sort_unstable();
        reused.dedup();
        reused
            .into_iter()
            .map(|root| graph.values[root].bytes)
            .sum()
    }

    /// Whether this is the first time that the root is asked for.
    pub(super) fn claim(&mut self, root: usize) -> bool {
        !std::mem::replace(&mut self.is_claimed[root], true)
    }

    pub(super) fn discard(&mut self, value: ValueId) {
        self.uses[value] = 0;
        self.ready[value] = None;
    }

    /// Makes a root, with whatever it depends on that is not ready yet.
    pub(super) fn take(
        &mut self,
        graph: &mut Graph,
        root: ValueId,
        tape: &Tape,
    ) -> Result<Storage> {
        let ops = self.schedule(graph, root);
        if !ops.is_empty() {
            let start = Instant::now();
            let mut replay = Replay::default();
            for &op in &ops {
                match graph.ops[op].stream {
                    Some(stream) => stream.scope(|| self.run(graph, op, &mut replay, tape))??,
                    None => self.run(graph, op, &mut replay, tape)?,
                }
            }
            tape.account.note_replay(
                ops.iter().map(|op| graph.ops[*op].operator.name),
                start.elapsed(),
            );
        }
        self.consume(graph, root, tape)
    }

    fn schedule(&mut self, graph: &Graph, root: ValueId) -> SmallVec<[OpId; 16]> {
        let mut ops = SmallVec::new();
        let mut wanted = SmallVec::<[_; 16]>::from_slice(&[root]);
        while let Some(value) = wanted.pop() {
            if let (None, &Source::Replay(op)) = (&self.ready[value], &graph.values[value].source)
                && !std::mem::replace(&mut self.is_scheduled[op], true)
            {
                ops.push(op);
                wanted.extend(graph.operands_of(op).iter().map(|operand| operand.value));
            }
        }
        ops.sort_unstable();
        ops
    }

    /// One use of a value that is ready or needs no replay. The last use takes it out of the pass.
    fn consume(&mut self, graph: &mut Graph, id: ValueId, tape: &Tape) -> Result<Storage> {
        let value = &mut graph.values[id];
        let storage = match (self.ready[id].take(), &mut value.source) {
            (Some(storage), _) => storage,
            (None, Source::Held(held)) => held.read()?,
            (None, Source::Boundary(boundary)) => boundary.fetch(self.purpose)?,
            (None, Source::Mask(mask)) => {
                let storage = mask.unpack()?;
                compare(value, &storage, "bernoulli_", tape)?;
                storage
            }
            (None, Source::Blank(device)) => Storage::allocate(*device, value.bytes)?,
            (None, Source::Replay(_) | Source::Unneeded) => unreachable!("a pass counts every use"),
        };
        self.uses[id] -= 1;
        if self.uses[id] > 0 {
            self.ready[id] = Some(storage.clone());
        }
        Ok(storage)
    }

    fn run(&mut self, graph: &mut Graph, id: OpId, replay: &mut Replay, tape: &Tape) -> Result<()> {
        let mut storages = SmallVec::<[Storage; 4]>::new();
        for operand in graph.ops[id].operands.clone() {
            storages.push(self.consume(graph, graph.operands[operand].value, tape)?);
        }
        let (op, operands, outputs) = (&graph.ops[id], graph.operands_of(id), graph.outputs_of(id));
        let operator = op.operator.name;

        let mut made = SmallVec::<[(ValueId, Storage); 4]>::new();
        for output in outputs {
            if let Origin::WrittenOver(old) = output.origin {
                made.push((output.value, make_writable(graph, id, old, &mut storages)?));
            }
        }
        let collect = |results: &[&RawTensor]| {
            for output in outputs {
                let Origin::Returned { index, layout } = &output.origin else {
                    continue;
                };
                let result = results.get(*index).and_then(|result| result.dense());
                let result = result.filter(|result| result.layout().reads_like(layout));
                made.push((
                    output.value,
                    result.ok_or(Fault::Differs { operator })?.storage(),
                ));
            }
            Ok::<_, Fault>(())
        };
        let (call, randomness) = op.call.as_ref().expect("a needed operator keeps its call");
        let bound = storages
            .iter()
            .zip(operands.iter().map(|operand| &operand.layout));
        randomness.replay(operator, |generator| {
            replay.run(call, bound, generator, collect)?
        })?;

        for (value, storage) in made {
            if self.uses[value] > 0 && self.ready[value].is_none() {
                compare(&graph.values[value], &storage, operator, tape)?;
                self.ready[value] = Some(storage);
            }
        }
        Ok(())
    }
}

/// Checks what `operator` has made again against forward, if the value has a fingerprint.
fn compare(value: &Value, storage: &Storage, operator: &'static str, tape: &Tape) -> Result<()> {
    let Some(fingerprint) = &value.fingerprint else {
        return Ok(());
    };
    let fault = Fault::Differs { operator };
    fingerprint.compare(storage, fault, &tape.account, tape.is_verified)
}

/// Puts all of an operator's operands on `old` onto one buffer that nothing else can see.
fn make_writable(
    graph: &Graph,
    op: OpId,
    old: ValueId,
    storages: &mut [Storage],
) -> Result<Storage> {
    let operands = graph.operands_of(op).iter().zip(storages);
    let mut aliases: SmallVec<[_; 2]> = operands
        .filter(|(operand, _)| operand.value == old)
        .map(|(_, storage)| storage)
        .collect();
    // A held value or a boundary may be found again through a weak handle.
    let is_own = !matches!(
        graph.values[old].source,
        Source::Held(_) | Source::Boundary(_)
    );
    if let [only] = &aliases[..]
        && is_own
        && only.is_unique()
    {
        return Ok(Storage::clone(only));
    }
    let copy = aliases[0].duplicate()?;
    aliases.iter_mut().for_each(|alias| **alias = copy.clone());
    Ok(copy)
}
