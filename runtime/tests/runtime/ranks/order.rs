//! Every rank makes the same calls in the same order, which `on_threads` checks.

use tch::Tensor;
use tch_checkpoint::{Budget, Group, Keep, Offload, Peak, Policy};

use super::model::{Collectives, LAYERS, ODD, bytes_of, distributed, numbers, plain, reported};
use super::threads::on_threads;
use crate::support::{bits, fresh_site, region, total, work};

const SMALL: [i64; 2] = [257, 33];

/// What each of four ranks chooses for itself.
fn own_choices() -> [[Policy; 4]; 2] {
    let operators = |names: [&str; 2]| Keep::Operators(names.map(String::from).into());
    let keeps = [
        Keep::None,
        Keep::Matmul,
        Keep::All,
        operators(["add", "native_layer_norm"]),
    ];
    let budget = |percent| distributed().budget(Budget::Percent(percent));
    [
        keeps.map(|keep| distributed().keep(keep)),
        [
            distributed().offload(Offload::Disk),
            budget(30.0),
            budget(100.0),
            distributed().keep(Keep::All).offload(Offload::Disk),
        ],
    ]
}

#[test]
fn ranks_may_keep_offload_and_budget_differently() {
    for (common, gathers) in [
        (Policy::new(), 3 * LAYERS),
        (Policy::new().every(2), 3 * LAYERS / 2),
        (Policy::new().first(3), 3 * 3),
        // A group has its header, its input, and all of its all-reduces but the last.
        (Policy::new().group(Group::Layers(3)), 3 + 2 * LAYERS),
    ] {
        for choices in own_choices() {
            on_threads(4, |rank| {
                let model = rank.model(SMALL, 2, choices[rank.rank].overridden_by(&common));
                let expected = plain(|| model.step());
                assert!(model.step() == expected && model.step() == expected);
                assert_eq!(rank.gathers(), 2 * gathers, "{common:?}");
            });
        }
    }
}

/// A `peak` bounds a whole device, which these threads share. So what each rank holds under its own
/// `peak` is tested with processes, in `gloo`.
#[test]
fn ranks_may_have_different_peaks() {
    on_threads(3, |rank| {
        let peak = Peak::Bytes([1, 2 << 20, 1 << 30][rank.rank]);
        let model = rank.model(ODD, 2, distributed().peak(peak));
        let expected = plain(|| model.step());
        assert!(model.step() == expected && model.step() == expected);
        assert_eq!(rank.gathers(), 2 * 3 * LAYERS);
    });
}

#[test]
fn one_rank_may_keep_an_input_or_a_whole_graph_alive() {
    on_threads(3, |rank| {
        let (model, mut kept) = (rank.model(SMALL, 2, distributed()), Vec::new());
        let expected = plain(|| model.step());
        for _ in 0..2 {
            let unused = model.loss();
            kept.extend(Some(unused).filter(|_| rank.rank == 2));
            let output = model.forward_with(|layer, x| {
                kept.extend((rank.rank == 1 && layer % 2 == 1).then(|| x.shallow_clone()));
                x
            });
            total(&output).backward();
            assert!(model.gradients() == expected);
        }
        assert_eq!(rank.gathers(), 2 * 3 * LAYERS);
    });
}

#[test]
fn a_second_backward_gathers_again() {
    for policy in [distributed(), distributed().group(Group::Sqrt)] {
        on_threads(3, |rank| {
            let model = rank.model(SMALL, 2, policy.clone());
            let twice = |creates_graph| {
                let loss = total(&model.forward_with(|_, x| x));
                let first = Tensor::run_backward(&[&loss], &[&model.input], true, creates_graph);
                let after_one = rank.gathers();
                (loss + first[0].square().sum(None)).backward();
                ((bits(&first[0]), model.gradients()), after_one)
            };
            for creates_graph in [false, true] {
                let (expected, before) = plain(|| twice(creates_graph));
                let (gradients, after_one) = twice(creates_graph);
                assert!(gradients == expected && after_one > before);
                assert_eq!(rank.gathers() - after_one, after_one - before);
            }
        });
    }
}

#[test]
fn two_forwards_may_be_in_flight() {
    on_threads(2, |rank| {
        let model = rank.model(SMALL, 2, distributed());
        let pipeline = || {
            let forward = |scale: f64| total(&model.forward_with(|_, x| x * scale));
            let (first, second) = (forward(1.0), forward(0.9));
            first.backward();
            let third = forward(0.8);
            second.backward();
            third.backward();
            model.gradients()
        };
        assert!(plain(pipeline) == pipeline());
        assert_eq!(rank.gathers(), 3 * 3 * LAYERS);
    });
}

#[test]
fn layers_inside_a_region_are_gathered_one_at_a_time() {
    for (outer, inner) in [
        (distributed(), Policy::new()),
        (Policy::new(), distributed()),
    ] {
        on_threads(2, |rank| {
            let (model, site) = (rank.model(ODD, 1, inner.clone()), fresh_site(outer.clone()));
            let step = || {
                region(site, || model.loss()).backward();
                model.gradients()
            };
            assert!(plain(step) == step());
            // The outer region replays the first layer's input.
            super::model::assert_within_a_tenth(reported(), (LAYERS - 1) * bytes_of(ODD) / 2);
        });
    }
}

#[test]
fn what_a_rank_makes_for_itself_is_no_input_of_an_inner_region_or_gradient() {
    for choices in own_choices() {
        on_threads(4, |rank| {
            let leaves = [0, 1 + rank.rank].map(|seed| numbers(&SMALL, seed));
            let outer = fresh_site(choices[rank.rank].clone());
            let inner = fresh_site(Policy::new());
            let step = || {
                let x = &leaves[0] + 1.0;
                let y = region(outer, || {
                    let own = work(&(&x * &leaves[1]));
                    let own = region(inner, || work(&own) * &x).sin();
                    let slope = Tensor::run_backward(&[own.sum(None)], &[&x], true, true);
                    work(&rank.sum(&slope[0] * own))
                });
                let gradients = Tensor::run_backward(&[total(&y)], &leaves, false, false);
                Vec::from_iter(gradients.iter().map(bits))
            };
            let expected = plain(step);
            assert!(step() == expected && step() == expected && rank.gathers() > 0);
        });
    }
}
