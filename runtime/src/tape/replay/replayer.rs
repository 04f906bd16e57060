//! Runs a schedule: gets each saved tensor's value from the store, from a survivor, or by replay.

mod compare;
mod ready;
mod run;

use std::time::Instant;

use index_vec::IndexSlice;
use smallvec::SmallVec;
use tch_checkpoint_bridge::{Device, Storage};

use self::ready::Ready;
use crate::base::error::Result;
use crate::graph::{Graph, SavedId, SpanId, ValueId};
use crate::plan::schedule::{Action, Schedule};
use crate::record::Cutter;
use crate::record::tape::{Source, Tape};
use crate::storage::usage::Stage;

/// Backward's progress through one tape.
#[derive(Default)]
pub(crate) struct Replayer {
    schedule: Schedule,
    ready: Ready,
}

impl Replayer {
    /// Backward has come to a saved tensor. Returns its value's bytes if it `is_replayed`.
    pub(crate) fn unpack(
        &mut self,
        tape: &mut Tape,
        (span, saved): (SpanId, SavedId),
        device: Device,
        is_replayed: bool,
    ) -> Result<Option<Storage>> {
        tape.has_met_backward = true;
        if let Some(value) = tape.graph.saved[saved].filter(|_| !is_replayed) {
            tape.coverage.note_held(value);
        }
        let is_cut = tape.regions[&span].is_cut;
        if is_cut {
            tape.pass(saved);
        }
        // A gradient inside a region will not go on to the regions before it.
        if !tape.is_recording() {
            tape.traffic.prefetch(saved);
        }
        let (graph, ready) = (&mut tape.graph, &mut self.ready);
        let stores = (&*tape.sources, &*tape.cutters);
        let reuse = &mut |graph: &Graph, value| reuse(graph, stores, value, ready);
        // A cache, unlike the schedule, can let go of what was replayed on the way.
        if !is_cut {
            self.schedule.reach(graph, (span, saved), device, reuse);
        }
        match is_replayed {
            true => self.schedule.request(graph, saved, reuse),
            false => self.schedule.cancel(graph, saved),
        }
        let outcome = self.follow(tape, span);
        if outcome.is_err() {
            self.end(tape);
        }
        tape.drop_unneeded();
        if !tape.is_recording() {
            let cached = tape
                .cutters
                .iter()
                .map(|cutter| cutter.cache.lock().replayed_bytes);
            let account = &tape.regions[&span].account;
            let yielded = outcome
                .iter()
                .flatten()
                .filter(|storage| storage.is_unique());
            let replayed =
                cached.chain(yielded.map(Storage::bytes)).sum::<usize>() + self.ready.bytes();
            (account.ledger).read_usage(replayed, Stage::Backward(account.site()));
        }
        outcome
    }

    /// Autograd has let go of a saved tensor.
    pub(crate) fn drop_saved(&mut self, tape: &mut Tape, (span, saved): (SpanId, SavedId)) {
        self.schedule.cancel(&mut tape.graph, saved);
        // It only frees.
        self.follow(tape, span).ok();
        tape.drop_saved(saved);
    }

    /// Drops what was replayed or fetched, and not used.
    pub(crate) fn end(&mut self, tape: &mut Tape) {
        self.schedule.end(&mut tape.graph);
        self.schedule.actions.clear();
        self.ready = Ready::default();
        tape.end_replay();
        tape.learn_last_values();
        if !tape.is_recording() {
            tape.traffic.end_backward();
        }
        tape.drop_unneeded();
    }

    /// Does what the schedule has listed. The time goes to the site of `span`.
    fn follow(&mut self, tape: &mut Tape, span: SpanId) -> Result<Option<Storage>> {
        let (mut runner, mut yielded) = (None, None);
        let mut replayed = SmallVec::<[_; 16]>::new();
        for action in self.schedule.actions.drain(..) {
            match action {
                Action::Run {
                    op,
                    frees,
                    keeps,
                    wanted_later,
                } => {
                    let (runner, _) =
                        runner.get_or_insert_with(|| (run::Runner::default(), Instant::now()));
                    let (name, outputs) = runner.run(tape, &mut self.ready, op, &frees)?;
                    tape.coverage.note_replayed(op);
                    for (value, storage) in tape.graph.outputs_of(op).zip(outputs) {
                        if tape.regions[&span].is_cut {
                            tape.keep_replayed(value, &storage, wanted_later.contains(&value));
                        }
                        if keeps.contains(&value) {
                            self.ready
                                .insert(value, storage, tape.graph.values[value].bytes);
                        }
                    }
                    replayed.push((tape.graph.ops[op].span, name));
                }
                Action::Yield(value) => {
                    yielded = Some(run::hand_out(tape, &mut self.ready, value)?)
                }
                Action::Free(value) => self.ready.remove(value),
            }
        }
        tape.count_replayed(replayed.len());
        let figures = |span| tape.regions[&span].account.row.figures.lock();
        if let Some((_, start)) = runner {
            figures(span).replay_time += start.elapsed();
        }
        for ops in replayed.chunk_by(|one, next| one.0 == next.0) {
            let replayed = &mut figures(ops[0].0).replayed;
            (ops.iter()).for_each(|(_, name)| *replayed.entry(name).or_default() += 1);
        }
        Ok(yielded)
    }
}

/// Makes a value ready if its storage is alive and unchanged.
fn reuse(
    graph: &Graph,
    (sources, cutters): (&IndexSlice<ValueId, [Source]>, &[Cutter]),
    value: ValueId,
    ready: &mut Ready,
) -> bool {
    let Source::Replay(replayable) = &sources[value] else {
        return false;
    };
    let alive = replayable
        .moment
        .as_ref()
        .and_then(|moment| moment.storage());
    let alive = alive.filter(|storage| storage.bytes() == graph.values[value].bytes);
    // It is counted where it is kept.
    let alive = alive.or_else(|| Tape::replayed(cutters, value));
    alive
        .map(|storage| ready.insert(value, storage, 0))
        .is_some()
}
