//! Cuts and orders of graphs that have no tensors.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use super::order::{Need, keeping_order};
use super::ranking::{Class, Entry, Ranking};
use super::window::{Ending, Window};
use crate::graph::{Graph, OpId, SpanId, SpanKind, ValueId};

fn add(graph: &mut Graph, cost: u64, operands: &[ValueId], bytes: usize) -> (OpId, ValueId) {
    let op = graph.add_op(SpanId::new(0), cost, operands, [bytes].into_iter());
    (op, graph.first_output(op))
}

fn start() -> (Graph, ValueId) {
    let mut graph = Graph::default();
    let span = graph.begin_span(None, SpanKind::Region);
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
            if window.has_a_segment(segment_bytes) {
                let is_alive = |value| value == inner || value == hidden;
                if let Ending::Cut(cut) = window.cut(&graph, |_| true, is_alive).ending {
                    cuts.push(cut);
                }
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
    let entry = |class, last_read| Entry {
        class,
        bytes: 10,
        last_read,
    };
    let mut ranking = Ranking::default();
    for (value, made) in [(0, 100), (2, 110), (4, 120), (6, 300)] {
        ranking.add_boundary(id(value + 1), made);
        // The second is a skip connection, which the third cut needs as well.
        let last_read = id(if value == 2 { 5 } else { value + 1 });
        ranking.insert(id(value), entry(Class::Cut(id(value + 1)), last_read));
    }
    ranking.insert(id(7), entry(Class::Spare(9), id(7)));
    ranking.insert(id(8), entry(Class::Spare(3), id(8)));
    ranking.insert(id(9), entry(Class::Working, id(9)));
    let mut evicted = Vec::new();
    while let Some(victims) = ranking.next_victims(|_| false) {
        for value in &victims {
            ranking.remove(*value);
        }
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
        } else if graph.values[value].saved_count > 0 || read.contains(&value) {
            time += cost;
            read.extend(graph.operands_of(op));
        }
    }
    (bytes, time)
}

/// Graphs of up to nine operators, with any costs, sizes and earlier operands.
fn small_graphs() -> impl Strategy<Value = Vec<(u64, usize, Vec<Index>, bool)>> {
    let operands = prop::collection::vec(any::<Index>(), 1..3);
    prop::collection::vec((1..1000_u64, 1..1000_usize, operands, any::<bool>()), 1..10)
}

fn build(ops: &[(u64, usize, Vec<Index>, bool)]) -> Graph {
    let (mut graph, _) = start();
    for (cost, bytes, operands, is_saved) in ops {
        let pick = |index: &Index| ValueId::new(index.index(graph.values.len()));
        let operands = Vec::from_iter(operands.iter().map(pick));
        let (_, value) = add(&mut graph, *cost, &operands, *bytes);
        graph.add_saved(SpanId::new(0), is_saved.then_some(value));
    }
    graph
}

/// The worst that any prefix of the order does against the best choice within that prefix's bytes,
/// as a ratio of step times. It also asserts what holds for every graph.
fn worst_ratio_to_exhaustive_search(graph: &Graph) -> f64 {
    let need_of = |value: ValueId| match graph.values[value].saved_count {
        0 => Need::Intermediate,
        _ => Need::Wanted,
    };
    let order = keeping_order(graph, &Vec::from_iter(graph.ops.indices()), need_of, |_| {
        true
    });
    assert!(order.is_sorted_by(|one, next| one.1 >= next.1));
    // The first value is the input, and each bit of a set stands for one of the others.
    let price_of_set = |set: usize| price(graph, |value| (set << 1) >> value.index() & 1 == 1);
    let all_prices = Vec::from_iter((0..1 << graph.ops.len()).map(price_of_set));

    let (mut worst, mut last_time) = (1.0_f64, u64::MAX);
    for count in 0..=order.len() {
        let is_kept = |value| order[..count].iter().any(|(kept, _)| *kept == value);
        let (bytes, time) = price(graph, is_kept);
        assert!(time < last_time, "each value of the order saves time");
        last_time = time;
        let fitting = all_prices
            .iter()
            .filter(|(its_bytes, _)| *its_bytes <= bytes);
        let best = fitting.map(|(_, its_time)| *its_time).min().unwrap();
        worst = worst.max(time as f64 / best as f64);
    }
    assert_eq!(
        last_time,
        price(graph, |_| true).1,
        "the whole order replays nothing"
    );
    worst
}

/// A greedy order can be beaten on any one graph, so the claim is about most graphs. About one graph
/// in 2,000 is over a tenth, so no seed comes near the one in 100 that is allowed here.
#[test]
fn the_order_is_within_a_tenth_of_exhaustive_search_for_99_graphs_in_100() {
    const GRAPHS: usize = 2000;
    for seed in 0..4 {
        let mut runner = TestRunner::new(ProptestConfig {
            rng_seed: RngSeed::Fixed(seed),
            ..ProptestConfig::default()
        });
        let mut ratios = Vec::new();
        for _ in 0..GRAPHS {
            let ops = small_graphs().new_tree(&mut runner).unwrap().current();
            ratios.push(worst_ratio_to_exhaustive_search(&build(&ops)));
        }
        let over_a_tenth = ratios.iter().filter(|ratio| **ratio > 1.1).count();
        let mean = ratios.iter().sum::<f64>() / GRAPHS as f64;
        println!("seed {seed}: {over_a_tenth} of {GRAPHS} over a tenth, and a mean of {mean:.4}");
        assert!(over_a_tenth <= GRAPHS / 100 && mean < 1.01);
    }
}
