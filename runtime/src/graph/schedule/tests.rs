//! Schedules of random graphs, followed with sets of ids in place of tensors.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::graph::spans::SpanKind;

/// Follows a backward pass, and fails on a value that is missing, made twice or freed twice.
#[derive(Default)]
struct Follower {
    schedule: Schedule,
    alive: BTreeSet<ValueId>,
    /// The values that forward left alive.
    survivors: BTreeSet<ValueId>,
    runs: Vec<OpId>,
    peak: usize,
}

impl Follower {
    fn ask(&mut self, graph: &mut Graph, span: SpanId, saved: SavedId) {
        let reuse = &mut |_: &Graph, value| {
            self.alive.extend(self.survivors.get(&value));
            self.survivors.contains(&value)
        };
        self.schedule.reach(graph, span, saved, Device::CPU, reuse);
        self.schedule.request(graph, saved, reuse);
        assert!(
            self.schedule
                .actions
                .contains(&Action::Yield(graph.saved[saved].unwrap()))
        );
        self.follow(graph);
    }

    fn follow(&mut self, graph: &Graph) {
        let is_stored = |value: &ValueId| graph.values[*value].producer.is_none();
        for action in self.schedule.actions.drain(..) {
            let (reads, frees, keeps) = match action {
                Action::Run(Run {
                    op, frees, keeps, ..
                }) => {
                    self.runs.push(op);
                    (
                        graph.operands_of(op).to_vec(),
                        frees.to_vec(),
                        keeps.to_vec(),
                    )
                }
                Action::Yield(value) => (vec![value], vec![], vec![]),
                Action::Free(value) => (vec![], vec![value], vec![]),
            };
            assert!(
                reads
                    .iter()
                    .all(|value| is_stored(value) || self.alive.contains(value))
            );
            assert!(keeps.into_iter().all(|value| self.alive.insert(value)));
            self.peak = self.peak.max(self.alive.len());
            assert!(
                frees
                    .iter()
                    .all(|value| is_stored(value) || self.alive.remove(value))
            );
        }
    }

    /// Nothing may stay, in the schedule or in the graph.
    fn end(mut self, mut graph: Graph) -> Self {
        self.schedule.end(&mut graph);
        self.follow(&graph);
        assert!(self.alive.is_empty());
        for saved in graph.saved.indices() {
            graph.set_saved(saved, None);
        }
        assert!(graph.values.indices().all(|value| !graph.is_needed(value)));
        self
    }
}

/// Each operator's operands, its number of outputs, and whether its first output is saved.
type Ops = Vec<(Vec<Index>, usize, bool)>;

fn layers(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Ops>> {
    let op = (
        prop::collection::vec(any::<Index>(), 0..3),
        1..3_usize,
        any::<bool>(),
    );
    prop::collection::vec(prop::collection::vec(op, 1..10), count)
}

/// A group whose layers read any earlier value.
fn group(layers: &[Ops]) -> (Graph, Vec<(SpanId, SavedId)>) {
    let (mut graph, mut saved) = (Graph::default(), Vec::new());
    let group = graph.begin_span(None, SpanKind::Group);
    graph.add_value(group, 1);
    for ops in layers {
        let span = graph.begin_span(Some(group), SpanKind::Region);
        for (operands, outputs, is_saved) in ops {
            let pick = |index: &Index| ValueId::new(index.index(graph.values.len()));
            let operands: Vec<_> = operands.iter().map(pick).collect();
            for &operand in &operands {
                if graph.values[operand].span != span {
                    graph.add_import(group, operand, span);
                }
            }
            let op = graph.add_op(span, 1, &operands, std::iter::repeat_n(1, *outputs));
            if *is_saved {
                saved.push((span, graph.add_saved(span, graph.outputs_of(op).next())));
            }
        }
    }
    for value in graph.values.indices() {
        graph.release(value);
    }
    (graph, saved)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn requests_in_any_order_are_met(layers in layers(1..5), asked in prop::collection::vec(any::<Index>(), 0..30), survivors in prop::collection::vec(any::<Index>(), 0..8)) {
        let (mut graph, saved) = group(&layers);
        let survivors = survivors.iter().map(|index| ValueId::new(index.index(graph.values.len())));
        let mut follower = Follower { survivors: survivors.collect(), ..Follower::default() };
        for index in asked.iter().filter(|_| !saved.is_empty()) {
            let (span, saved) = *index.get(&saved);
            follower.ask(&mut graph, span, saved);
        }
        follower.end(graph);
    }

    #[test]
    fn one_region_runs_each_needed_operator_once(layers in layers(1..2)) {
        let (mut graph, saved) = group(&layers);
        let needed = Vec::from_iter(graph.ops.indices().filter(|op| graph.is_op_needed(*op)));
        let mut follower = Follower::default();
        for (span, saved) in saved.into_iter().rev() {
            follower.ask(&mut graph, span, saved);
        }
        let mut runs = follower.end(graph).runs;
        runs.sort_unstable();
        prop_assert_eq!(runs, needed);
    }
}

#[test]
fn a_group_of_chains_holds_its_boundaries_and_one_layer_and_runs_no_operator_thrice() {
    const LAYERS: usize = 10;
    const OPS: usize = 20;
    let (mut graph, mut saved) = (Graph::default(), Vec::new());
    let group = graph.begin_span(None, SpanKind::Group);
    let mut value = graph.add_value(group, 1);
    for _ in 0..LAYERS {
        let span = graph.begin_span(Some(group), SpanKind::Region);
        graph.add_import(group, value, span);
        for _ in 0..OPS {
            saved.push((span, graph.add_saved(span, Some(value))));
            let op = graph.add_op(span, 1, &[value], [1].into_iter());
            graph.release(value);
            value = graph.outputs_of(op).next().unwrap();
        }
    }
    graph.release(value);
    let mut follower = Follower::default();
    for (span, saved) in saved.into_iter().rev() {
        follower.ask(&mut graph, span, saved);
    }
    let follower = follower.end(graph);
    assert_eq!(follower.peak, (LAYERS - 1) + (OPS - 1));
    assert_eq!(follower.runs.len(), (LAYERS - 1) * OPS + LAYERS * (OPS - 1));
}
