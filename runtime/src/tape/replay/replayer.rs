//! Backward's progress through one tape.

use std::time::Instant;

use smallvec::SmallVec;
use tch_checkpoint_bridge::{Device, Storage};

use super::ready::Ready;
use super::run::{Runner, hand_out};
use crate::base::error::Result;
use crate::base::trace::trace;
use crate::graph::schedule::{Action, Run, Schedule};
use crate::graph::{Graph, SavedId, SpanId, ValueId};
use crate::keep::Keepers;
use crate::report::Stage;
use crate::tape::lasting::Tape;
use crate::tape::source::{Source, Sources};

#[derive(Default)]
pub(crate) struct Replayer {
    schedule: Schedule,
    ready: Ready,
}

/// A saved tensor, and the region that saved it.
#[derive(Clone, Copy)]
pub(crate) struct SavedAt {
    pub(crate) span: SpanId,
    pub(crate) id: SavedId,
}

/// Backward's request for one saved tensor.
#[derive(Clone, Copy)]
pub(crate) struct Unpacking {
    pub(crate) saved: SavedAt,
    pub(crate) device: Device,
    /// If this is false, the caller has the tensor's storage already, and only says how far it is.
    pub(crate) needs_value: bool,
    /// The gradient is taken inside one of the tape's regions, so forward will go on afterwards.
    pub(crate) is_inside_region: bool,
}

/// An operator that has been replayed.
struct Replayed {
    span: SpanId,
    name: &'static str,
}

impl Replayer {
    /// Backward has come to a saved tensor. Returns the bytes of its value if those are needed.
    pub(crate) fn unpack(
        &mut self,
        tape: &mut Tape,
        unpacking: Unpacking,
    ) -> Result<Option<Storage>> {
        let SavedAt { span, id } = unpacking.saved;
        let held = if unpacking.needs_value {
            None
        } else {
            tape.graph.saved[id]
        };
        tape.coverage.note_unpacked(held);
        let is_cut = tape.keepers.is_cut(span);
        if !unpacking.is_inside_region {
            if is_cut {
                tape.keepers.drop_passed(&tape.graph, id);
            }
            for add_on in &mut tape.add_ons {
                add_on.reach(id);
            }
        }

        let (sources, keepers, ready) = (&tape.sources, &tape.keepers, &mut self.ready);
        let reuse = &mut |graph: &Graph, value| {
            let Some(storage) = find_in_memory(graph, sources, keepers, value) else {
                return false;
            };
            ready.insert_counted(value, storage);
            true
        };
        // In a region that is cut, what is replayed on the way goes to a cache, which can evict it.
        // The schedule would keep it until its last use.
        if !is_cut {
            self.schedule
                .reach(&mut tape.graph, span, id, unpacking.device, reuse);
        }
        if unpacking.needs_value {
            self.schedule.request(&mut tape.graph, id, reuse);
        } else {
            self.schedule.cancel(&mut tape.graph, id);
        }
        let yielded = match self.do_actions(tape, span) {
            Ok(yielded) => yielded,
            Err(error) => {
                self.end(tape, unpacking.is_inside_region);
                return Err(error);
            }
        };
        tape.drop_unneeded();
        if !unpacking.is_inside_region {
            tape.keepers.fetch_ahead(&tape.graph, id);
            self.report_memory(tape, span, yielded.as_ref());
        }
        Ok(yielded)
    }

    fn report_memory(&self, tape: &Tape, span: SpanId, yielded: Option<&Storage>) {
        let mut replayed_bytes = self.ready.added_bytes() + tape.keepers.replayed_bytes();
        if let Some(storage) = yielded
            && storage.is_unique()
        {
            replayed_bytes += storage.bytes();
        }
        let region = &tape.regions[&span];
        region
            .step
            .enter_stage(Stage::Backward(region.site()), replayed_bytes);
    }

    /// Autograd has let go of a saved tensor.
    pub(crate) fn drop_saved(&mut self, tape: &mut Tape, saved: SavedId) {
        self.schedule.cancel(&mut tape.graph, saved);
        for action in self.schedule.actions.drain(..) {
            debug_assert!(matches!(action, Action::Free(_)), "cancelling only frees");
            if let Action::Free(value) = action {
                self.ready.remove(value);
            }
        }
        tape.drop_saved(saved);
    }

    /// A backward pass has ended or failed. Drops what it replayed or fetched, and did not use.
    pub(crate) fn end(&mut self, tape: &mut Tape, is_inside_region: bool) {
        self.schedule.end(&mut tape.graph);
        self.schedule.actions.clear();
        self.ready = Ready::default();
        tape.keepers.end_backward();
        if !is_inside_region {
            tape.coverage.tell_sites(&tape.graph);
        }
        for add_on in &mut tape.add_ons {
            add_on.end_backward(is_inside_region);
        }
        tape.drop_unneeded();
    }

    /// Does what the schedule has listed for a saved tensor of `span`, and returns what that yields.
    fn do_actions(&mut self, tape: &mut Tape, span: SpanId) -> Result<Option<Storage>> {
        let (mut runner, mut yielded) = (None, None);
        let mut replayed = SmallVec::<[Replayed; 16]>::new();
        for action in self.schedule.actions.drain(..) {
            match action {
                Action::Run(run) => {
                    // Most requests run nothing, so the runner and the clock start only now.
                    let (runner, _) =
                        runner.get_or_insert_with(|| (Runner::default(), Instant::now()));
                    replayed.push(replay(runner, tape, &mut self.ready, span, &run)?);
                }
                Action::Yield(value) => yielded = Some(hand_out(tape, &mut self.ready, value)?),
                Action::Free(value) => self.ready.remove(value),
            }
        }
        if let Some((_, start)) = runner {
            tape.keepers.count_replayed(&tape.graph, replayed.len());
            tape.regions[&span]
                .account
                .row()
                .note_replay_time(start.elapsed());
            for of_one_region in replayed.chunk_by(|one, next| one.span == next.span) {
                let row = tape.regions[&of_one_region[0].span].account.row();
                row.note_replayed(of_one_region.iter().map(|replayed| replayed.name));
            }
        }
        Ok(yielded)
    }
}

/// Runs one operator for a saved tensor of `span`, and puts its outputs where they are wanted.
fn replay(
    runner: &mut Runner,
    tape: &mut Tape,
    ready: &mut Ready,
    span: SpanId,
    run: &Run,
) -> Result<Replayed> {
    let call = tape.calls[run.op].as_ref();
    let call = call.expect("a needed operator keeps its call");
    trace!(
        "replay {} = {}",
        tape.graph.first_output(run.op),
        call.operator.name
    );
    let outputs = runner.run(tape, ready, call, run)?;
    tape.coverage.note_replayed(run.op);
    for (value, storage) in tape.graph.outputs_of(run.op).zip(outputs) {
        if tape.keepers.is_cut(span) {
            let is_wanted_later = run.wanted_later.contains(&value);
            tape.keepers
                .add_replayed(&tape.graph, value, &storage, is_wanted_later);
        }
        if run.keeps.contains(&value) {
            ready.insert_made(value, storage);
        }
    }
    Ok(Replayed {
        span: tape.graph.ops[run.op].span,
        name: call.operator.name,
    })
}

/// A value that could be replayed, if forward's storage or a cache still has it.
fn find_in_memory(
    graph: &Graph,
    sources: &Sources,
    keepers: &Keepers,
    value: ValueId,
) -> Option<Storage> {
    let Source::Replay(replayable) = &sources[value] else {
        return None;
    };
    if let Some(storage) = keepers.moved(value) {
        return Some(storage);
    }
    if let Some(version) = &replayable.version
        && let Some(storage) = version.storage()
        && storage.bytes() == graph.values[value].bytes
    {
        return Some(storage);
    }
    keepers.replayed(value)
}
