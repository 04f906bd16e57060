//! Runs a schedule: gets each saved tensor's value from the store, from a survivor, or by replay.

mod run;

use std::time::Instant;

use index_vec::IndexSlice;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tch_checkpoint_bridge::{Device, Storage};

use crate::base::fault::Result;
use crate::graph::{Graph, SavedId, SpanId, ValueId};
use crate::plan::schedule::{Action, Schedule};
use crate::record::tape::{Source, Tape};

/// The values that are made or fetched, and still have a use.
type Ready = FxHashMap<ValueId, Storage>;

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
        tape.traffic.prefetch(saved);
        let (graph, sources, ready) = (&mut tape.graph, &tape.sources, &mut self.ready);
        let reuse = &mut |graph: &Graph, value| reuse(graph, sources, value, ready);
        self.schedule.reach(graph, (span, saved), device, reuse);
        match is_replayed {
            true => self.schedule.request(graph, saved, reuse),
            false => self.schedule.cancel(graph, saved),
        }
        let outcome = self.follow(tape, span);
        if outcome.is_err() {
            self.end(tape);
        }
        tape.drop_unneeded();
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
        self.ready.clear();
        tape.traffic.end_backward();
        tape.drop_unneeded();
    }

    /// Does what the schedule has listed. The time goes to the site of `span`.
    fn follow(&mut self, tape: &mut Tape, span: SpanId) -> Result<Option<Storage>> {
        let (mut runner, mut yielded) = (None, None);
        let mut replayed = SmallVec::<[_; 16]>::new();
        for action in self.schedule.actions.drain(..) {
            match action {
                Action::Run { op, frees, keeps } => {
                    let (runner, _) =
                        runner.get_or_insert_with(|| (run::Runner::default(), Instant::now()));
                    let name = runner.run(tape, &mut self.ready, op, &frees, &keeps)?;
                    replayed.push((tape.graph.ops[op].span, name));
                }
                Action::Yield(value) => {
                    yielded = Some(run::hand_out(tape, &mut self.ready, value)?)
                }
                Action::Free(value) => drop(self.ready.remove(&value)),
            }
        }
        let figures = |span| tape.accounts[&span].0.row.figures.lock();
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
    sources: &IndexSlice<ValueId, [Source]>,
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
    alive.map(|storage| ready.insert(value, storage)).is_some()
}
