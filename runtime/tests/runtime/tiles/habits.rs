//! What training code does around tiles.

use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{
    Budget, Config, Group, Keep, Offload, Peak, Policy, Shared, checkpoint, is_recomputing,
    linear_cross_entropy, reentrant, tiled, tiled_sum,
};

use super::{HEADS, IGNORED, Model, assert_like_plain, error, plain, with_rows};
use crate::support::{alone, bits, try_backward};

const DOUBLE: (Kind, Device) = (Kind::Double, Device::Cpu);

fn leaves<const N: usize>(sizes: [&[i64]; N]) -> [Tensor; N] {
    tch::manual_seed(1);
    sizes.map(|sizes| Tensor::randn(sizes, DOUBLE).set_requires_grad(true))
}

fn gradients(loss: Tensor, leaves: &[&Tensor]) -> Vec<Tensor> {
    loss.backward();
    leaves
        .iter()
        .map(|leaf| leaf.grad())
        .chain([loss])
        .collect()
}

#[test]
fn tied_weights_ignored_tiles_ragged_ends_and_empty_inputs() {
    for head in HEADS {
        for (shape, rows) in [
            ([3, 37], 4),
            ([1, 5], 1),
            ([2, 1], 4),
            ([2, 9], 100),
            ([2, 0], 4),
        ] {
            assert_like_plain(rows, || {
                let model = Model::new(Kind::Double, shape);
                model.train(model.loss(head))
            });
        }
    }
}

#[test]
fn a_mean_over_no_label_is_nan_with_zero_gradients_as_in_the_plain_run() {
    let _alone = alone();
    let [hidden, weight] = leaves([&[9, 4], &[5, 4]]);
    let labels = Tensor::full([9], IGNORED, (Kind::Int64, Device::Cpu));
    let loss = with_rows(4, || {
        linear_cross_entropy(
            &hidden,
            &weight,
            None,
            &labels,
            Reduction::Mean,
            IGNORED,
            0.0,
        )
    });
    let results = gradients(loss, &[&hidden, &weight]);
    assert!(results[2].double_value(&[]).is_nan());
    assert!(
        results[..2]
            .iter()
            .all(|it| it.abs().sum(None).double_value(&[]) == 0.0)
    );
}

#[test]
fn double_backward() {
    for head in HEADS {
        assert_like_plain(6, || {
            let model = Model::new(Kind::Double, [2, 20]);
            let loss = model.loss(head).square();
            let slopes = Tensor::run_backward(&[&loss], &model.weights, true, true);
            model.train(
                loss + slopes
                    .iter()
                    .map(|it| it.square().sum(None))
                    .sum::<Tensor>(),
            )
        });
    }
}

#[test]
fn a_kept_graph_serves_twice_and_a_freed_one_says_so() {
    for head in HEADS {
        assert_like_plain(6, || {
            let model = Model::new(Kind::Double, [2, 20]);
            let loss = model.loss(head) * 3.0;
            let mut results = Tensor::run_backward(&[&loss], &model.weights[..2], true, false);
            results.extend(model.train(loss.shallow_clone()));
            assert!(try_backward(&loss).unwrap_err().contains("second time"));
            results
        });
    }
}

#[test]
fn tiles_go_with_every_other_option_and_inside_a_region() {
    let policies = [
        Policy::new().every(2),
        Policy::new().group(Group::Sqrt).keep(Keep::Matmul),
        Policy::new().budget(Budget::Percent(30.0)),
        Policy::new().offload(Offload::Disk),
        Policy::new().peak(Peak::Bytes(1 << 20)),
        Policy::new().peak(Peak::Auto).offload(Offload::Disk),
    ];
    let _alone = alone();
    let model = Model::new(Kind::Double, [2, 100]);
    for head in HEADS {
        let expected = with_rows(16, || model.train(model.loss(head)));
        for policy in &policies {
            let config = Config::new(policy.clone().tile(16));
            for loss in [&(|| model.loss(head)) as &dyn Fn() -> _, &|| {
                checkpoint(|| model.loss(head))
            }] {
                let results = model.train(config.scope(loss).unwrap());
                assert!(
                    results.iter().map(bits).eq(expected.iter().map(bits)),
                    "{head:?}, {policy:?}"
                );
            }
        }
    }
}

#[test]
fn dropout_in_backward_is_that_of_forward() {
    let _alone = alone();
    let [x] = leaves([&[40, 8]]);
    let y = with_rows(8, || tiled(0, [&x], |[x]| x.dropout(0.5, true).square()));
    let total = with_rows(8, || {
        tiled_sum(0, [&x], |[x]| x.dropout(0.5, true).square().sum(None))
    });
    assert!(y.eq(0).any().int64_value(&[]) == 1);
    for loss in [y.sum(None), total] {
        let gradient = Tensor::run_backward(&[&loss], &[&x], false, false).remove(0);
        assert!(error(&((gradient * &x).sum(None) / 2.0), &loss) < 1e-12);
    }
}

#[test]
fn a_closure_may_borrow_activations_and_let_tensors_out() {
    assert_like_plain(4, || {
        let [x, w] = leaves([&[18, 6], &[6, 6]]);
        let (normed, mut let_out) = (&w / w.norm(), Vec::new());
        let total = tiled_sum(-2, [&x.matmul(&normed)], |[x]| {
            let inner = x.matmul(&normed).tanh();
            if !is_recomputing() {
                let_out.push(inner.square().sum(None));
            }
            inner.matmul(&w).sum(None)
        });
        gradients(total + let_out.iter().sum::<Tensor>(), &[&x, &w])
    });
}

#[test]
fn sums_of_vectors_of_counts_and_of_sums() {
    assert_like_plain(4, || {
        let [x, w] = leaves([&[10, 9, 6], &[6, 3]]);
        let vector = tiled_sum(1, [&x], |[x]| {
            x.matmul(&w).sin().sum_dim_intlist(1, false, None)
        });
        let count = tiled_sum(1, [&x], |[x]| x.gt(0).sum(None));
        assert_eq!(count.kind(), Kind::Int64);
        let nested = tiled_sum(0, [&x], |[x]| {
            tiled_sum(1, [&x], |[x]| x.matmul(&w).cos().sum(None))
        });
        gradients(vector.square().sum(None) / count + nested, &[&x, &w])
    });
}

#[test]
fn tiles_go_inside_and_around_a_reentrant_layer() {
    let _alone = alone();
    let run = || {
        let [x, w] = leaves([&[70, 6], &[6, 6]]);
        let layer = Shared::new(w.shallow_clone());
        let y = reentrant(&layer, x.sin(), |w, x| {
            tiled(0, [&x], |[x]| x.matmul(w).tanh())
        });
        let around = tiled_sum(0, [&y], |[y]| {
            reentrant(&layer, y, |w, y| y.matmul(w).sin()).sum(None)
        });
        let after = tiled_sum(0, [&y], |[y]| y.matmul(&w).cos().sum(None));
        gradients(around + after, &[&x, &w])
    };
    for (result, expected) in with_rows(16, run).iter().zip(plain(run)) {
        assert!(error(result, &expected) < 1e-12);
    }
}

#[test]
fn the_first_call_leaves_no_trace_of_its_trial() {
    let _alone = alone();
    let [x] = leaves([&[40, 8]]);
    let (mut seen, mut rows) = (Tensor::zeros([], DOUBLE), Vec::new());
    drop(with_rows(16, || {
        tiled(0, [&x], |[x]| {
            seen += x.detach().sum(None);
            rows.push((x.size()[0], is_recomputing()));
            x.sin()
        })
    }));
    assert!(error(&seen, &x.sum(None)) < 1e-12);
    assert_eq!(
        rows,
        [
            (8, true),
            (4, true),
            (4, true),
            (16, false),
            (16, false),
            (8, false)
        ]
    );
}

#[test]
fn switched_off_the_closure_runs_once_on_the_whole() {
    let _alone = alone();
    let ([x], mut rows) = (leaves([&[40, 8]]), Vec::new());
    let mut count = |[x]: [Tensor; 1]| {
        rows.push(x.size()[0]);
        x.mean(None)
    };
    drop(plain(|| {
        [tiled(0, [&x], &mut count), tiled_sum(0, [&x], &mut count)]
    }));
    assert_eq!(rows, [40, 40]);
}
