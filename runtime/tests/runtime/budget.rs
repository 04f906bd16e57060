//! A budget is never exceeded, and buys time.

use tch_checkpoint::{Budget, Config, Policy, budget_costs, checkpoint_with};

use crate::stack::{Block, Stack};
use crate::support::*;

/// The loss is the only other thing that forward leaves.
const LOSS_BYTES: usize = 4;

/// One step, which must equal the plain run and stay within the budget by the allocator's count.
#[track_caller]
fn step(stack: Stack, budget: Budget) -> Run {
    let plain = Run::plain(|| stack.step());
    let run = Config::new(Policy::new().budget(budget))
        .scope(|| Run::of(|| stack.step()))
        .unwrap();
    run.assert_equals(&plain);
    let limit = budget.limit(plain.held);
    assert!(
        run.held - LOSS_BYTES <= limit,
        "held {} of {limit}",
        run.held
    );
    run
}

#[test]
fn the_first_step_measures_and_later_ones_spend_the_budget() {
    let _alone = alone();
    let plain = Run::plain(|| Stack::SMALL.step()).held;
    for percent in [20.0, 35.0, 60.0, 90.0] {
        let [first, .., later] = [(); 3].map(|()| step(Stack::SMALL, Budget::Percent(percent)));
        assert_eq!(first.replays_of("mm"), 24);
        assert!(later.replayed() < first.replayed());
        assert!(
            later.held as f64 > plain as f64 * (percent - 5.0) / 100.0,
            "{} of {plain}",
            later.held
        );
        assert_eq!(later.report.sites[0].held_bytes + LOSS_BYTES, later.held);
    }
}

#[test]
fn a_generous_budget_replays_nothing() {
    let _alone = alone();
    let [_, later] = [(); 2].map(|()| step(Stack::SMALL, Budget::Bytes(1 << 30)));
    assert_eq!(later.replayed(), 0);
}

#[test]
fn a_saved_result_that_is_the_next_input_counts_once() {
    let _alone = alone();
    let stack = Stack {
        block: |block, x| block.forward(x).tanh(),
        ..Stack::SMALL
    };
    let [first, .., later] = [(); 3].map(|()| step(stack, Budget::Percent(55.0)));
    // Each layer has one in its MLP, and only the last layer's result is no layer's input.
    assert_eq!(first.replays_of("tanh"), stack.depth + 1);
    let plain = Run::plain(|| stack.step()).held;
    assert_eq!(later.report.sites[0].saved_bytes + LOSS_BYTES, plain);
    assert_eq!(later.report.sites[0].held_bytes + LOSS_BYTES, later.held);
}

#[test]
fn planning_becomes_rare() {
    let _alone = alone();
    let has_planned = |_: &usize| {
        let report = step(Stack::SMALL, Budget::Percent(33.0)).report;
        !report.planning_time.is_zero()
    };
    assert_eq!(Vec::from_iter((1..=9).filter(has_planned)), [1, 2, 4, 8]);
}

#[test]
fn no_change_of_shape_or_depth_exceeds_it() {
    let _alone = alone();
    for budget in [Budget::Bytes(400_000), Budget::Percent(41.0)] {
        for block in [Block::forward, Block::forward_by_parts] {
            let shapes = [
                (16, 6),
                (16, 6),
                (96, 6),
                (96, 6),
                (40, 9),
                (40, 2),
                (97, 7),
                (16, 6),
                (96, 6),
            ];
            let [.., last] = shapes.map(|(tokens, depth)| {
                step(
                    Stack {
                        depth,
                        tokens,
                        block,
                    },
                    budget,
                )
            });
            let saved: usize = last.report.sites.iter().map(|site| site.saved_bytes).sum();
            assert!(
                last.held > budget.limit(saved) * 3 / 4,
                "it adapts: {} of {budget}",
                last.held
            );
        }
    }
}

#[test]
fn a_budget_that_cannot_be_met_names_the_least() {
    let _alone = alone();
    let (x, w) = (input(), weight());
    let forward = |budget| {
        let policy = Policy::new().budget(budget);
        (0..4).fold(x.detach() * 1.0, |hidden, _| {
            checkpoint_with(&policy, || work(&hidden.matmul(&w)))
        })
    };
    let least = 4 * 64 * WIDTH as u64 * 4;
    let error = backward_error(&forward(Budget::Bytes(least - 1)));
    assert!(
        error.contains(&format!("the least is 32.0 KiB ({least} bytes")),
        "{error}"
    );
    // A forward whose graph is gone does not count.
    drop(forward(Budget::Bytes(least)));
    total(&forward(Budget::Bytes(least))).backward();
}

#[test]
fn one_step_prices_every_budget() {
    let _alone = alone();
    let costs = budget_costs(|| drop(Stack::SMALL.step())).unwrap();
    let least = step(Stack::SMALL, Budget::Percent(77.0));
    assert_eq!(costs.budgets[0].bytes + LOSS_BYTES, least.held);
    assert!(
        costs
            .budgets
            .is_sorted_by(|one, next| one.bytes < next.bytes && one.replay_time > next.replay_time)
    );
    assert!(costs.budgets.last().unwrap().replay_time.is_zero());
    assert!(costs.within(Budget::Bytes(1)).is_none());
    assert!(costs.to_string().contains("\n   25%  "));
    assert!(budget_costs(|| ()).is_err());
}
