//! Tiles are as close to an fp64 run as the plain run is, and repeat themselves.

use tch::{Kind, Reduction, Tensor};
use tch_checkpoint::linear_cross_entropy;

use super::{HEADS, IGNORED, Model, assert_like_plain, error, plain, with_rows};
use crate::support::{alone, bits, cpu_autocast, is_computable};

const SHAPE: [i64; 2] = [1, 1024];

/// `run` takes a step of a model of this kind. Compares each gradient's error with the plain run's.
fn assert_accurate(kind: Kind, run: impl Fn(&Model, super::Head) -> Vec<Tensor>) {
    let _alone = alone();
    if !is_computable(kind) {
        return;
    }
    let (model, wide) = (Model::new(kind, SHAPE), Model::new(Kind::Double, SHAPE));
    for head in HEADS {
        let exact = plain(|| wide.train(wide.loss(head)));
        let expected = plain(|| run(&model, head));
        for rows in [4, 256] {
            let results = with_rows(rows, || run(&model, head));
            let ratio = |index: usize| {
                error(&results[index], &exact[index]) / error(&expected[index], &exact[index])
            };
            let ratios = Vec::from_iter((0..model.weights.len()).map(ratio));
            println!(
                "{kind:?}, {head:?}, {} tiles: {ratios:.2?}",
                SHAPE[1] / rows as i64
            );
            assert!(ratios.iter().all(|ratio| *ratio <= 2.0));
            assert!(error(results.last().unwrap(), expected.last().unwrap()) < 1e-4);
        }
    }
}

#[test]
fn fp32_errs_at_most_twice_as_much_as_the_plain_run() {
    assert_accurate(Kind::Float, |model, head| model.train(model.loss(head)));
}

#[test]
fn so_does_bf16_with_hundreds_of_tiles() {
    assert_accurate(Kind::BFloat16, |model, head| model.train(model.loss(head)));
}

#[test]
fn so_does_autocast() {
    assert_accurate(Kind::Float, |model, head| {
        model.train(cpu_autocast(|| model.loss(head)))
    });
}

#[test]
fn in_fp16_the_loss_scale_comes_before_any_gradient() {
    // Each tile's own gradient would be below fp16's range.
    const SMALL: f64 = 1e-7;
    const SCALE: f64 = 1e8;
    let _alone = alone();
    if !is_computable(Kind::Half) {
        return;
    }
    let x = Tensor::randn([64, 8], (Kind::Half, tch::Device::Cpu)).set_requires_grad(true);
    let gradient = || {
        let loss = tch_checkpoint::tiled_sum(0, [&x], |[x]| {
            x.sin().to_kind(Kind::Float).sum(None) * SMALL
        });
        Tensor::run_backward(&[loss * SCALE], &[&x], false, false).remove(0)
    };
    assert_eq!(bits(&with_rows(8, gradient)), bits(&plain(gradient)));
}

#[test]
fn so_does_fp16_with_a_loss_scale() {
    assert_accurate(Kind::Half, |model, head| {
        let scaled = model.train(model.loss(head) * 1024.0);
        scaled
            .iter()
            .map(|it| it.to_kind(Kind::Double) / 1024.0)
            .collect()
    });
}

#[test]
fn a_step_with_dropout_repeats_itself_from_the_first_on() {
    let _alone = alone();
    let mut model = Model::new(Kind::Float, [2, 50]);
    model.dropout = 0.3;
    for head in HEADS {
        let [first, second] =
            [tch_checkpoint::Mode::Verify, tch_checkpoint::Mode::On].map(|mode| {
                tch_checkpoint::set_mode(mode);
                tch::manual_seed(5);
                let results = with_rows(16, || model.train(model.loss(head)));
                Vec::from_iter(
                    results
                        .iter()
                        .chain([&Tensor::rand([3], crate::support::FLOAT)])
                        .map(bits),
                )
            });
        assert_eq!(first, second);
    }
}

#[test]
fn the_ready_head_has_each_reduction_with_and_without_smoothing_and_bias() {
    for reduction in [Reduction::Mean, Reduction::Sum, Reduction::None] {
        for (smoothing, has_bias) in [(0.0, false), (0.2, true)] {
            assert_like_plain(7, || {
                let model = Model::new(Kind::Double, [2, 30]);
                let (hidden, [table, bias, ..]) = (model.hidden(), &model.weights);
                let bias = Some(bias).filter(|_| has_bias);
                let loss = linear_cross_entropy(
                    &hidden,
                    table,
                    bias,
                    &model.labels,
                    reduction,
                    IGNORED,
                    smoothing,
                );
                let by_hand = hidden.linear(table, bias).transpose(1, 2);
                let by_hand = by_hand.cross_entropy_loss(
                    &model.labels,
                    None::<Tensor>,
                    reduction,
                    IGNORED,
                    smoothing,
                );
                assert!(error(&loss, &by_hand) < 1e-12);
                let unused_bias = model.weights[1].sum(None) * 0.0;
                model.train(loss.sin().sum(None) + unused_bias)
            });
        }
    }
}
