//! Cuts and orders of graphs that have no tensors.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::order::keeping_order;
use super::*;
use crate::graph::{Graph, Kind, OpId, SpanId, ValueId};

fn add(graph: &mut Graph, cost: u64, operands: &[ValueId], bytes: usize) -> (OpId, ValueId) {
    let op = graph.add_op(SpanId::new(0), cost, operands, [bytes].into_iter());
    (op, graph.first_output(op))
}

fn start() -> (Graph, ValueId) {
    let mut graph = Graph::default();
    let span = graph.begin_span(None, Kind::Region);
    let input = graph.add_value(span, 1);
    (graph, input)
}

/// Cuts a stack of residual blocks as it is recorded. Returns each cut, and each block's output.
fn cut_blocks(blocks: usize, segment_bytes: usize) -> (Vec<Vec<ValueId>>, Vec<ValueId>) {
    let (mut graph, mut hidden) = start();
    let (mut window, mut cuts, mut outputs) = (Window::default(), Vec::new(), Vec::new());
    for _ in 0..blocks {
        let mut inner = hidden;
        for bytes in [4, 4, 4, 1, 1] {
            let is_last = graph.ops.len() % 5 == 4;
            let operands = if is_last {
                vec![inner, hidden]
            } else {
                vec![inner]
            };
            graph.add_saved(SpanId::new(0), Some(inner));
            let (op, value) = add(&mut graph, 10, &operands, bytes);
            window.push(op, bytes);
            inner = value;
            if window.is_full(segment_bytes) {
                let is_alive = |value| value == inner || value == hidden;
                cuts.extend(window.cut(&graph, |_| true, is_alive).cut);
            }
        }
        hidden = inner;
        outputs.push(hidden);
    }
    (cuts, outputs)
}

#[test]
fn a_hundred_thousand_operators_are_cut_between_their_blocks() {
    let (cuts, outputs) = cut_blocks(20_000, 50);
    assert!(cuts.len() > 4000, "{}", cuts.len());
    for cut in cuts {
        assert!(
            matches!(cut[..], [value] if outputs.binary_search(&value).is_ok()),
            "{cut:?}"
        );
    }
}

#[test]
fn spare_values_go_first_and_then_the_cut_between_the_nearest_two() {
    let id = ValueId::new;
    let mut ranking = Ranking::default();
    for (value, made) in [(0, 100), (2, 110), (4, 120), (6, 300)] {
        ranking.add_place(id(value + 1), made);
        // The second is a skip connection, which the third cut needs as well.
        let last_read = id(if value == 2 { 5 } else { value + 1 });
        ranking.insert(id(value), 10, Class::Cut(id(value + 1)), last_read);
    }
    ranking.insert(id(7), 10, Class::Spare(9), id(7));
    ranking.insert(id(8), 10, Class::Spare(3), id(8));
    ranking.insert(id(9), 10, Class::Working, id(9));
    let mut evicted = Vec::new();
    while let Some(victims) = ranking.victims(|_| false) {
        victims.iter().for_each(|value| ranking.remove(*value));
        evicted.push(Vec::from_iter(victims.iter().map(|value| value.index())));
    }
    assert_eq!(
        evicted,
        [
            vec![8],
            vec![7],
            vec![],
            vec![2, 4],
            vec![0],
            vec![9],
            vec![6]
        ]
    );
}

/// The bytes of keeping these values, and the time of a step: forward, backward at twice that, and
/// the replay of all that is saved and not kept.
fn price(graph: &Graph, is_kept: impl Fn(ValueId) -> bool) -> (usize, u64) {
    let (mut bytes, mut time, mut read) = (0, 0, Vec::new());
    for op in graph.ops.indices().rev() {
        let (value, cost) = (graph.first_output(op), graph.ops[op].nanoseconds);
        time += 3 * cost;
        if is_kept(value) {
            bytes += graph.values[value].bytes;
        } else if graph.values[value].saved > 0 || read.contains(&value) {
            time += cost;
            read.extend(graph.operands_of(op));
        }
    }
    (bytes, time)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_step_of_the_order_is_within_a_tenth_of_exhaustive_search(
        ops in prop::collection::vec((1..1000_u64, 1..1000_usize, prop::collection::vec(any::<Index>(), 1..3), any::<bool>()), 1..10),
    ) {
        let (mut graph, _) = start();
        for (cost, bytes, operands, is_saved) in &ops {
            let operands = Vec::from_iter(operands.iter().map(|it| ValueId::new(it.index(graph.values.len()))));
            let (_, value) = add(&mut graph, *cost, &operands, *bytes);
            graph.add_saved(SpanId::new(0), is_saved.then_some(value));
        }
        let all = Vec::from_iter(graph.ops.indices());
        let order = keeping_order(&graph, &all, |value| graph.values[value].saved > 0, |_| false, |_| true);
        prop_assert!(order.is_sorted_by(|one, next| one.1 >= next.1));
        let sets = (0..1_usize << ops.len()).map(|set| price(&graph, |value| set << 1 >> value.index() & 1 == 1));
        let sets = Vec::from_iter(sets);
        for count in 0..=order.len() {
            let (bytes, time) = price(&graph, |value| order[..count].iter().any(|(kept, _)| *kept == value));
            let best = sets.iter().filter(|set| set.0 <= bytes).map(|set| set.1).min().unwrap();
            prop_assert!(10 * time <= 11 * best, "{time} against {best}");
            prop_assert!(count < order.len() || time == price(&graph, |_| true).1);
        }
    }
}
