//! `linear_cross_entropy`: class weights, ignored rows, and several calls on one weight.

use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{LinearCrossEntropy, last_step};

use super::{
    DOUBLE, IGNORED, assert_like_plain, assert_refused, error, gradients, leaves, peak_of, plain,
    with_rows,
};
use crate::support::{alone, leaf, try_backward};

const REDUCTIONS: [Reduction; 3] = [Reduction::Mean, Reduction::Sum, Reduction::None];

/// Every third one is ignored.
fn labels(count: i64, classes: i64) -> Tensor {
    let labels = Tensor::randint(classes, [count], (Kind::Int64, Device::Cpu));
    drop(labels.slice(0, 0, count, 3).fill_(IGNORED));
    labels
}

fn loss(reduction: Reduction, hidden: &Tensor, weight: &Tensor, labels: &Tensor) -> Tensor {
    LinearCrossEntropy {
        reduction,
        ..Default::default()
    }
    .loss(hidden, weight, None, labels)
}

#[test]
fn class_weights_are_libtorchs() {
    for reduction in REDUCTIONS {
        for label_smoothing in [0.0, 0.2] {
            assert_like_plain(4, || {
                let [hidden, weight, bias] = leaves([&[30, 4], &[7, 4], &[7]]);
                let (labels, weights) = (labels(30, 7), Tensor::rand([7], DOUBLE) / 100.0);
                let criterion = LinearCrossEntropy {
                    class_weights: Some(&weights),
                    reduction,
                    label_smoothing,
                    ..Default::default()
                };
                let loss = criterion
                    .loss(&hidden, &weight, Some(&bias), &labels)
                    .sin()
                    .sum(None);
                let slope = Tensor::run_backward(&[&loss], &[&weight], true, true).remove(0);
                gradients(loss + slope.square().sum(None), &[&hidden, &weight, &bias])
            });
        }
    }
}

#[test]
fn class_weights_are_checked() {
    let _alone = alone();
    let [hidden, weight, trained] = leaves([&[30, 4], &[7, 4], &[7]]);
    let run = |weights| {
        let criterion = LinearCrossEntropy {
            class_weights: Some(weights),
            ..Default::default()
        };
        criterion.f_loss(&hidden, &weight, None, &labels(30, 7))
    };
    assert_refused(run(&hidden), "shape [7], not [30, 4]");
    assert_refused(run(&trained), "get no gradient");
}

#[test]
fn several_calls_with_unequal_scales_separate_passes_and_an_unused_loss() {
    for reduction in REDUCTIONS {
        for unused in 0..4 {
            assert_like_plain(4, || {
                let [hidden, weight] = leaves([&[4, 30, 4], &[7, 4]]);
                let call =
                    |index| loss(reduction, &hidden.get(index), &weight, &labels(30, 7)).sum(None);
                let mut losses = Vec::from_iter((0..4).map(call));
                let _still_alive = losses.remove(unused);
                let together = &losses[0] * 3.0 - &losses[2] / 7.0;
                let mut results = Tensor::run_backward(&[&together], &[&weight], true, false);
                losses[1].backward();
                results.extend(gradients(together, &[&hidden, &weight]));
                results
            });
        }
    }
}

#[test]
fn forty_calls_on_one_weight_take_no_more_than_the_plain_run() {
    let _alone = alone();
    for rows in [8, 64, 256] {
        let (hidden, weight, labels) = (leaf(&[rows, 256]), leaf(&[2048, 256]), labels(rows, 2048));
        let step = || {
            let losses = (0..40).map(|_| loss(Reduction::Mean, &hidden, &weight, &labels));
            let total = losses.sum::<Tensor>();
            Tensor::run_backward(&[total], &[&weight], false, false).remove(0)
        };
        let (mut expected, mut found) = (Tensor::new(), Tensor::new());
        let (plain_peak, peak) = (
            peak_of(|| expected = plain(step)),
            peak_of(|| found = step()),
        );
        assert!(
            peak <= plain_peak,
            "{rows} rows: {peak} of {plain_peak} bytes"
        );
        assert!(
            rows < 256 || 10 * peak < plain_peak,
            "{peak} of {plain_peak}"
        );
        assert!(error(&found, &expected) < 1e-5);
    }
}

#[test]
fn the_next_step_goes_ahead_again_and_ignored_rows_get_no_tile() {
    let _alone = alone();
    let (hidden, weight, labels) = (leaf(&[48, 8]), leaf(&[7, 8]), labels(48, 7));
    let mut losses = Vec::new();
    for _ in 0..2 {
        losses.push(with_rows(16, || {
            loss(Reduction::Mean, &hidden, &weight, &labels)
        }));
        losses.last().unwrap().backward();
        let site = &last_step().sites[0];
        assert_eq!((site.regions, site.replayed_operators), (2, 0));
    }
}

#[test]
fn a_second_pass_refuses_a_weight_that_has_changed() {
    let _alone = alone();
    let (hidden, mut weight) = (leaf(&[48, 8]), leaf(&[7, 8]));
    let losses = with_rows(16, || {
        loss(Reduction::None, &hidden, &weight, &labels(48, 7))
    });
    tch::no_grad(|| weight += 1.0);
    assert!(
        try_backward(&losses.sum(None))
            .unwrap_err()
            .contains("inplace operation")
    );
}
