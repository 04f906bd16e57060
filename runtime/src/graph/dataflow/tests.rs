//! Reference counting, against a plain search for what is reachable.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

fn graph_with_input() -> (Graph, SpanId, ValueId) {
    let mut graph = Graph::default();
    let span = graph.begin_span(None, SpanKind::Region);
    let input = graph.add_value(span, 4);
    (graph, span, input)
}

#[test]
fn an_operator_after_the_last_saved_tensor_is_unneeded() {
    let (mut graph, span, input) = graph_with_input();
    let product = graph.add_op(span, 0, &[input], [4].into_iter());
    let saved_value = graph.first_output(product);
    let saved = graph.add_saved(span, Some(saved_value));
    let sine = graph.add_op(span, 0, &[saved_value], [4].into_iter());
    let output = graph.first_output(sine);
    for value in [input, saved_value, output] {
        graph.release(value);
    }
    let unneeded = std::mem::take(&mut graph.unneeded);
    assert_eq!(unneeded, [Unneeded::Value(output), Unneeded::Op(sine)]);

    graph.set_saved(saved, None);
    let rest = [
        Unneeded::Value(saved_value),
        Unneeded::Op(product),
        Unneeded::Value(input),
    ];
    assert_eq!(graph.unneeded, rest);
}

#[test]
fn a_chain_of_a_million_operators_is_released_without_recursion() {
    let (mut graph, span, mut value) = graph_with_input();
    for _ in 0..1_000_000 {
        let op = graph.add_op(span, 0, &[value], [4].into_iter());
        graph.release(value);
        value = graph.first_output(op);
    }
    assert!(graph.unneeded.is_empty());
    graph.release(value);
    assert_eq!(graph.unneeded.len(), 2_000_001);
}

#[test]
fn a_later_fate_is_not_undone_by_a_read() {
    let (mut graph, span, input) = graph_with_input();
    graph.note(input, Fate::Overwritten);
    let op = graph.add_op(span, 0, &[input], [4].into_iter());
    assert_eq!(graph.values[input].fate, Fate::Overwritten);
    assert_eq!(graph.values[input].last_read, graph.first_output(op));
}

/// The values that the saved tensors depend on.
fn reachable(graph: &Graph) -> BTreeSet<ValueId> {
    let mut found = BTreeSet::new();
    let mut pending = Vec::from_iter(graph.saved.iter().flatten().copied());
    while let Some(value) = pending.pop() {
        if found.insert(value)
            && let Some(op) = graph.values[value].producer
        {
            pending.extend(graph.operands_of(op));
        }
    }
    found
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn exactly_what_a_saved_tensor_depends_on_is_needed(
        ops in prop::collection::vec((prop::collection::vec(any::<Index>(), 0..3), 1..3_usize), 1..30),
        saved in prop::collection::vec(any::<Index>(), 1..10),
    ) {
        let (mut graph, span, _) = graph_with_input();
        let pick = |graph: &Graph, index: &Index| ValueId::new(index.index(graph.values.len()));
        for (operands, outputs) in &ops {
            let operands = Vec::from_iter(operands.iter().map(|index| pick(&graph, index)));
            graph.add_op(span, 0, &operands, std::iter::repeat_n(4, *outputs));
        }
        for index in &saved {
            graph.add_saved(span, Some(pick(&graph, index)));
        }
        for value in graph.values.indices() {
            graph.release(value);
        }
        for saved in graph.saved.indices() {
            let needed = graph.values.indices().filter(|value| graph.is_needed(*value));
            prop_assert_eq!(BTreeSet::from_iter(needed), reachable(&graph));
            graph.set_saved(saved, None);
        }
        // Each value and each operator has been listed, and none of them twice.
        prop_assert_eq!(graph.unneeded.len(), graph.values.len() + graph.ops.len());
    }
}
