//! Random programs, as data.

use proptest::prelude::*;
use proptest::sample::select;
use tch_checkpoint::{Budget, Group, Keep, Peak, Policy};

use super::habits::Habit;
use super::operators::{BYTES, Factory, Operator, View, Write};

/// Registers hold square tensors, which may share storage. Each is counted from the newest.
#[derive(Clone, Debug)]
pub(super) enum Statement {
    Make(Factory, usize),
    Compute(Operator, usize, usize),
    View(View, usize),
    Write(Write, usize, usize),
    /// Adds a register to the loss, and drops it.
    Forget(usize),
    /// The number of its policy, and its body.
    Region(usize, Vec<Statement>),
    Habit(Habit, usize),
}

pub(super) fn policies() -> Vec<Policy> {
    let named = || Keep::Operators(vec!["sin".into(), "add_".into(), "mul".into()]);
    let budget = |budget| Policy::new().budget(budget);
    vec![
        Policy::new(),
        Policy::new().keep(Keep::Matmul),
        Policy::new().keep(named()),
        Policy::new().keep(Keep::All),
        Policy::new().group(Group::Layers(4)),
        budget(Budget::Bytes(1 << 30)),
        budget(Budget::Bytes(4 * BYTES as u64)),
        budget(Budget::Percent(60.0))
            .group(Group::Layers(2))
            .keep(Keep::Matmul),
        Policy::new().peak(Peak::Bytes(1 << 30)),
        Policy::new().peak(Peak::Bytes(16 * BYTES as u64)),
    ]
}

/// Mostly a new one, so that operators meet on one storage.
pub(super) fn register() -> impl Strategy<Value = usize> {
    prop_oneof![3 => 0..2_usize, 1 => 0..16_usize]
}

pub(super) fn simple() -> impl Strategy<Value = Statement> {
    prop_oneof![
        4 => (select(Factory::ALL), register()).prop_map(|(kind, one)| Statement::Make(kind, one)),
        10 => (select(Operator::ALL), register(), register())
            .prop_map(|(kind, one, other)| Statement::Compute(kind, one, other)),
        3 => (select(View::ALL), register()).prop_map(|(kind, one)| Statement::View(kind, one)),
        9 => (select(Write::ALL), register(), register())
            .prop_map(|(kind, one, other)| Statement::Write(kind, one, other)),
        2 => register().prop_map(Statement::Forget),
    ]
}

/// A region of `simple` statements, with others nested up to `depth` deep.
pub(super) fn region(
    depth: u32,
    simple: BoxedStrategy<Statement>,
    policies: usize,
) -> BoxedStrategy<Statement> {
    let statement = match depth {
        0 => simple,
        _ => prop_oneof![12 => simple.clone(), 1 => region(depth - 1, simple, policies)].boxed(),
    };
    let policy = prop_oneof![Just(0), 0..policies];
    (policy, prop::collection::vec(statement, 3..16))
        .prop_map(|(policy, body)| Statement::Region(policy, body))
        .boxed()
}

/// Programs that are all regions.
pub(super) fn programs() -> impl Strategy<Value = Vec<Statement>> {
    prop::collection::vec(region(2, simple().boxed(), policies().len()), 1..3)
}
