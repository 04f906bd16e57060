//! A budget is never exceeded, and buys time.

use std::cell::RefCell;
use std::collections::VecDeque;

use tch::{Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Budget, Config, Group, Keep, Offload, Policy, Rule, budget_costs};

use crate::stack::{Block, Stack};
use crate::support::*;
use crate::unmet_budget::UNMET;

/// One step, which must equal the plain run and stay within the budget by the allocator's count.
#[track_caller]
fn step(stack: Stack, budget: Budget) -> Run {
    step_under(stack, Policy::new(), budget)
}

#[track_caller]
fn step_under(stack: Stack, others: Policy, budget: Budget) -> Run {
    let plain = Run::plain(|| stack.step());
    let run = Config::new(others.budget(budget))
        .scope(|| Run::of(|| stack.step()))
        .unwrap();
    run.assert_equals(&plain);
    let limit = budget.limit(plain.held);
    assert!(
        run.held - LOSS_BYTES <= limit,
        "held {} of {limit}",
        run.held
    );
    assert_eq!(run.warnings_with(UNMET), [""; 0]);
    run
}

#[test]
fn it_is_spent_from_the_first_step() {
    let least = Stack::small().under(Policy::new());
    let _alone = alone();
    let plain = Run::plain(|| Stack::small().step()).held;
    for percent in [20.0, 35.0, 60.0, 90.0] {
        let stack = Stack::small();
        let [first, .., later] = [(); 3].map(|()| step(stack, Budget::Percent(percent)));
        assert!(
            later.held as f64 > plain as f64 * (percent - 5.0) / 100.0,
            "{} of {plain}",
            later.held
        );
        assert!(
            first.held > later.held * 3 / 4,
            "{} and then {}",
            first.held,
            later.held
        );
        for run in [first, later] {
            assert!(run.replayed() < least.replayed());
            assert_eq!(run.reported() + LOSS_BYTES, run.held);
        }
    }
}

#[test]
fn equal_runs_make_equal_plans() {
    let _alone = alone();
    for percent in [30.0, 50.0, 70.0] {
        let plans = || {
            let stack = Stack {
                depth: 3,
                ..Stack::small()
            };
            [(); 3].map(|()| {
                let mut run = step(stack, Budget::Percent(percent));
                (run.held, run.report.sites.remove(0).replayed_by_name)
            })
        };
        assert_eq!(plans(), plans());
    }
}

#[test]
fn a_generous_budget_replays_nothing() {
    let _alone = alone();
    let stack = Stack::small();
    let replays = [(); 2].map(|()| step(stack, Budget::Bytes(1 << 30)).replayed());
    assert_eq!(replays, [0, 0]);
}

#[test]
fn a_saved_result_that_is_the_next_input_counts_once() {
    let stack = Stack {
        block: |block, x| block.forward(x).tanh(),
        ..Stack::small()
    };
    let least = stack.under(Policy::new()).reported();
    let _alone = alone();
    // Each layer has one in its MLP, and only the last layer's result is no layer's input.
    let tight = step(stack, Budget::Bytes(least as u64));
    assert_eq!(tight.replays_of("tanh"), stack.depth + 1);
    let [.., later] = [(); 3].map(|()| step(stack, Budget::Percent(55.0)));
    let plain = Run::plain(|| stack.step()).held;
    assert_eq!(later.report.sites[0].saved_bytes + LOSS_BYTES, plain);
    assert_eq!(later.reported() + LOSS_BYTES, later.held);
}

#[test]
fn planning_becomes_rare() {
    let _alone = alone();
    let stack = Stack {
        depth: 2,
        ..Stack::small()
    };
    let has_planned = |_: &usize| {
        let report = step(stack, Budget::Percent(33.0)).report;
        !report.planning_time.is_zero()
    };
    let steps = Vec::from_iter((1..=15).filter(has_planned));
    assert!(steps.first() == Some(&1) && steps.len() <= 4, "{steps:?}");
}

#[test]
fn no_change_of_shape_or_depth_exceeds_it() {
    let _alone = alone();
    for budget in [Budget::Bytes(400_000), Budget::Percent(41.0)] {
        for block in [Block::forward, Block::forward_by_parts] {
            let stack = Stack::small();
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
                        ..stack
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
fn it_keeps_what_keep_names_and_spends_the_rest() {
    let keep = Policy::new().keep(Keep::Operators(vec!["sin".into()]));
    let only_kept = Stack::small().under(keep.clone());
    let _alone = alone();
    let stack = Stack::small();
    for _ in 0..2 {
        let run = step_under(stack, keep.clone(), Budget::Percent(30.0));
        assert_eq!(run.replays_of("sin"), 0);
        assert!(run.replayed() < only_kept.replayed());
    }
}

#[test]
fn a_rule_may_keep_more_under_a_default_budget() {
    let budget = Budget::Percent(30.0);
    let keep = Policy::new().keep(Keep::Operators(vec!["sin".into()]));
    let config = Config::new(Policy::new().budget(budget)).rule(Rule::for_name("mlp", keep));
    let run = Stack {
        block: Block::forward_by_parts,
        ..Stack::small()
    }
    .configured(&config);
    let saved = run.report.sites.iter().map(|site| site.saved_bytes).sum();
    assert!(run.held - LOSS_BYTES <= budget.limit(saved));
    assert_eq!(run.replays_of("sin"), 0);
}

#[test]
fn with_a_group_it_can_be_less_than_the_boundaries() {
    let group = Policy::new().group(Group::Layers(3));
    let stack = Stack {
        depth: 9,
        ..Stack::small()
    };
    let only_grouped = stack.under(group.clone());
    let _alone = alone();
    for _ in 0..2 {
        let run = step_under(stack, group.clone(), Budget::Bytes(7 * BOUNDARY as u64));
        assert!(run.replayed() < only_grouped.replayed());
    }
}

#[test]
fn what_is_offloaded_does_not_count_against_it() {
    let _alone = alone();
    let stack = Stack {
        depth: 12,
        tokens: 4 * 64,
        block: |block, x| x + block.mlp.forward(x),
        ..Stack::small()
    };
    let (boundary, disk) = (4 * BOUNDARY, Policy::new().offload(Offload::Disk));
    for _ in 0..2 {
        let run = step_under(stack, disk.clone(), Budget::Bytes(4 * boundary as u64));
        assert!(run.report.sites[0].offloaded_bytes >= 8 * boundary);
    }
}

#[test]
fn graphs_in_flight_share_it_as_in_a_pipeline() {
    const IN_FLIGHT: usize = 4;
    const LIMIT: usize = 32 * BOUNDARY;
    let site = fresh_site(Policy::new().budget(Budget::Bytes(LIMIT as u64)));
    let most_held = RefCell::new(Vec::new());
    compare(|| {
        let (x, w) = (input(), weight());
        // So that the gradients are allocated already.
        total(&x.matmul(&w)).backward();
        let meter = Meter::start(Device::Cpu);
        let (mut losses, mut most) = (VecDeque::new(), 0);
        for _ in 0..3 * IN_FLIGHT {
            let y = (0..4).fold(&x * 1.0, |x, _| region(site, || work(&x.matmul(&w))));
            losses.push_back(y.sum(Kind::Float));
            drop(y);
            most = most.max(meter.held() - losses.len() * LOSS_BYTES);
            if losses.len() == IN_FLIGHT {
                forward_is_done();
                losses.pop_front().unwrap().backward();
            }
        }
        losses.into_iter().for_each(|loss| loss.backward());
        most_held.borrow_mut().push(most);
        vec![x.grad(), w.grad()]
    });
    let most_held = most_held.take();
    let (plain, runs) = most_held.split_first().unwrap();
    assert_eq!(*plain, 2 * LIMIT);
    let is_spent = |most: &usize| (LIMIT * 3 / 4..=LIMIT).contains(most);
    assert!(runs.iter().all(is_spent), "held {runs:?} of {LIMIT}");
}

#[test]
fn a_buffer_that_is_filled_row_by_row_is_charged_once() {
    const ROWS: i64 = 100;
    const BUFFER: usize = ROWS as usize * 256 * 4;
    for is_made_inside in [false, true] {
        let site = fresh_site(Policy::new().budget(Budget::Bytes(4 * BUFFER as u64)));
        let run = assert_same(|| {
            let x = leaf(&[16, 256]);
            model_is_built();
            let new = || Tensor::zeros([ROWS, 256], FLOAT);
            let given = (!is_made_inside).then(new);
            let y = region(site, || {
                let buffer = given.unwrap_or_else(new);
                (0..ROWS).fold(x.shallow_clone(), |hidden, row| {
                    buffer.get(row).copy_(&hidden.detach().get(0));
                    (hidden + buffer.mean_dim(0, false, Kind::Float)).sin()
                })
            });
            backward_from_sum(y, &[&x])
        });
        assert_eq!(run.warnings_with(UNMET), [""; 0]);
        assert!(run.held - LOSS_BYTES <= 4 * BUFFER, "held {}", run.held);
        assert_eq!(run.reported() + LOSS_BYTES, run.held);
    }
}

#[test]
fn one_step_prices_every_budget() {
    let least = Stack::small().under(Policy::new());
    let _alone = alone();
    let costs = budget_costs(|| drop(Stack::small().step())).unwrap();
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
