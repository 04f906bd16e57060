//! Each option gives the plain run's gradients, and has its effect.

use tch::{Device, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, Group, Keep, Policy, checkpoint, checkpoint_with, last_step};

use crate::stack::{Block, Stack};
use crate::support::*;

/// Which turns of two runs of a loop become regions, counted from one.
fn picked(policy: Policy) -> Vec<usize> {
    let _alone = alone();
    let x = input();
    let run = || {
        let turns = Site::new("app::forward::here", "layers", &[]).layers(1..=6);
        let picked = turns.filter(|(turn, _)| {
            total(&turn.begin().end(work(&x))).backward();
            last_step().sites[0].replayed_operators > 0
        });
        picked.map(|(_, number)| number).collect::<Vec<_>>()
    };
    let [first, second] = Config::new(policy).scope(|| [run(), run()]).unwrap();
    assert_eq!(first, second);
    first
}

#[test]
fn every_and_first_pick_their_layers() {
    assert_eq!(picked(Policy::new()), [1, 2, 3, 4, 5, 6]);
    assert_eq!(picked(Policy::new().every(2)), [2, 4, 6]);
    assert_eq!(picked(Policy::new().first(2)), [1, 2]);
    assert_eq!(picked(Policy::new().first(5).every(2)), [2, 4]);
}

#[test]
fn fewer_layers_replay_less_and_hold_more() {
    let [all, half, third] = [
        Policy::new(),
        Policy::new().every(2),
        Policy::new().first(2),
    ]
    .map(|policy| Stack::small().under(policy));
    assert_eq!(
        [&all, &half, &third].map(|run| run.replays_of("mm")),
        [24, 12, 8]
    );
    assert!(all.held < half.held && half.held < third.held);
    assert!(all.held < 7 * BOUNDARY);
    assert_eq!(
        all.report.sites[0].held_bytes + 4,
        all.held,
        "the loss is the difference"
    );
}

#[test]
fn a_whole_method_counts_its_calls_since_backward() {
    let run = assert_same(|| {
        let (x, w) = (input(), weight());
        let y = (0..7).fold(x.shallow_clone(), |hidden, _| {
            checkpoint_with(&Policy::new().every(3), || layer(&hidden, &w))
        });
        backward(&y, &[&x, &w])
    });
    assert_eq!(
        (run.report.sites[0].calls, run.report.sites[0].regions),
        (7, 2)
    );
}

#[test]
fn a_group_holds_one_boundary_and_replays_the_others_once() {
    // Each layer once for itself, and two in each group once for a boundary. With sites inside
    // the layers, the third has a boundary in it too.
    for (block, softmaxes) in [
        (Block::forward as fn(&Block, &Tensor) -> Tensor, 9 + 6),
        (Block::forward_by_parts, 9 + 9),
    ] {
        let stack = Stack {
            depth: 9,
            block,
            ..Stack::small()
        };
        for group in [Group::Layers(3), Group::Sqrt] {
            let run = stack.under(Policy::new().group(group));
            assert!(
                (3 * BOUNDARY..4 * BOUNDARY).contains(&run.held),
                "held {}",
                run.held
            );
            assert_eq!(run.replays_of("_softmax"), softmaxes);
        }
    }
}

#[test]
fn a_group_lowers_the_peak() {
    let _alone = alone();
    let peak = |policy| {
        let (x, w) = (input(), weight());
        let meter = Meter::start(Device::Cpu);
        let turns = Site::new("app::forward::here", "layers", &[]).layers(0..100);
        let forward = || {
            turns.fold(x.shallow_clone(), |hidden, (turn, _)| {
                turn.begin().end(layer(&hidden, &w))
            })
        };
        total(&Config::new(policy).scope(forward).unwrap()).backward();
        meter.peak()
    };
    assert!(peak(Policy::new().group(Group::Sqrt)) < peak(Policy::new()) / 3);
}

#[test]
fn a_group_survives_changed_boundaries_a_long_chain_and_two_backwards() {
    let policy = Policy::new().group(Group::Layers(300));
    assert_same(|| {
        let (x, w) = (input(), weight());
        let mut hidden = &x * 1.0;
        for index in 0..300 {
            hidden = checkpoint_with(&policy, || {
                if index == 4 {
                    hidden *= 0.5;
                }
                work(&hidden.view([4, 16, WIDTH]))
                    .matmul(&w)
                    .view([64, WIDTH])
            });
            if index == 2 {
                hidden += 1.0;
            }
        }
        let mut results = Tensor::run_backward(&[total(&hidden)], &[&w], true, false);
        results.extend(backward(&hidden, &[&x, &w]));
        results
    });
}

#[test]
fn keep_chooses_the_operators_that_are_not_replayed() {
    let replays = |keep| {
        let run = Stack::small().under(Policy::new().keep(keep));
        (
            ["mm", "bmm", "_softmax"].map(|operator| run.replays_of(operator) / 6),
            run.held / BOUNDARY / 6,
        )
    };
    assert_eq!(replays(Keep::None), ([4, 2, 1], 1));
    assert_eq!(replays(Keep::Matmul), ([0, 2, 1], 5));
    assert_eq!(replays(Keep::AlternateMatmul), ([2, 2, 1], 3));
    assert_eq!(
        replays(Keep::Operators(vec!["_softmax".into()])),
        ([4, 1, 0], 3)
    );
}

#[test]
fn alternate_matmul_keeps_convolutions_and_top_k() {
    let run = assert_same(|| {
        let (x, kernel) = (leaf(&[4, 16, WIDTH]), leaf(&[16, 16, 3]));
        let y = checkpoint_with(&Policy::new().keep(Keep::AlternateMatmul), || {
            work(
                &work(&x.conv1d(&kernel, None::<Tensor>, 1, 1, 1, 1))
                    .topk(8, -1, true, true)
                    .0,
            )
        });
        backward(&y, &[&x, &kernel])
    });
    assert_eq!(run.replays_of("convolution") + run.replays_of("topk"), 0);
}

#[test]
fn keep_all_replays_nothing() {
    let _alone = alone();
    let plain = Run::plain(|| Stack::small().step());
    let run = Config::new(Policy::new().keep(Keep::All))
        .scope(|| Run::of(|| Stack::small().step()))
        .unwrap();
    run.assert_equals(&plain);
    let site = &run.report.sites[0];
    assert_eq!((run.replayed(), site.held_bytes), (0, site.saved_bytes));
    assert_eq!(run.held, site.saved_bytes + 4);
}

#[test]
fn kept_results_survive_in_place_writes_and_a_second_backward() {
    let run = assert_same(|| {
        let (x, w) = (input(), weight());
        let y = checkpoint_with(&Policy::new().keep(Keep::Matmul), || {
            let mut product = x.matmul(&w);
            let before = work(&product);
            product += 1.0;
            before * work(&product)
        });
        let mut results = Tensor::run_backward(&[total(&y)], &[&w], true, false);
        results.extend(backward(&y, &[&x, &w]));
        results
    });
    assert_eq!(run.replays_of("mm"), 0);
}

#[test]
fn a_nested_region_inherits_what_to_keep() {
    let run = assert_same(|| {
        let (x, w) = (input(), weight());
        backward(
            &checkpoint_with(&Policy::new().keep(Keep::Matmul), || {
                checkpoint(|| layer(&x, &w))
            }),
            &[&x, &w],
        )
    });
    assert_eq!(run.replays_of("mm"), 0);
}

#[test]
fn a_value_that_is_still_alive_is_not_replayed() {
    let run = assert_same(|| {
        let (x, w) = (input(), weight());
        let (product, y) = checkpoint(|| {
            let product = x.matmul(&w);
            (product.detach(), work(&product))
        });
        let mut results = backward(&y, &[&x, &w]);
        results.push(product);
        results
    });
    assert_eq!(run.replays_of("mm"), 0);
}

#[test]
fn a_saved_result_is_held_only_where_the_next_region_holds_it_anyway() {
    let chain = |is_residual: bool| {
        assert_same(|| {
            let (x, w) = (input(), weight());
            let y = (0..4).fold(&x * 1.0, |hidden, _| {
                let result = checkpoint(|| work(&hidden).matmul(&w).tanh());
                if is_residual { result + hidden } else { result }
            });
            backward(&y, &[&x, &w])
        })
    };
    let (direct, residual) = (chain(false), chain(true));
    assert_eq!((direct.replays_of("mm"), residual.replays_of("mm")), (0, 4));
    assert_eq!(direct.held, residual.held);
}

#[test]
fn a_bad_policy_is_an_error_in_backward() {
    let _alone = alone();
    let x = input();
    let error = |policy| backward_error(&checkpoint_with(&policy, || work(&x)));
    assert!(error(Policy::new().every(0)).contains("`every` cannot be `0`"));
    let keep = |name: &str| Policy::new().keep(Keep::Operators(vec![name.into()]));
    assert!(error(keep("adddmm")).contains("did you mean `addmm`?"));
    assert!(error(keep("linear")).contains("name `mm`, `addmm` and `bmm` instead"));
}
