//! What training code does around tiles.

use std::cell::OnceCell;

use tch::nn::{self, Module};
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{
    Budget, Config, Group, Keep, Offload, Peak, Policy, Shared, assume_independent_rows,
    checkpoint, linear_cross_entropy, reentrant, tiled, tiled_sum,
};

use super::{
    DOUBLE, HEADS, IGNORED, Model, assert_like_plain, error, gradients, leaves, plain, with_rows,
};
use crate::releases::attention;
use crate::support::{alone, bits, try_backward};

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
            let_out.push(inner.square().sum(None));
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
fn the_closure_runs_on_the_real_tiles_and_on_nothing_else() {
    let _alone = alone();
    for (length, expected) in [(40, &[16, 16, 8][..]), (48, &[17, 16, 15]), (33, &[16, 17])] {
        let [x] = leaves([&[length, 8]]);
        let (mut seen, mut rows) = (Tensor::zeros([], DOUBLE), Vec::new());
        drop(with_rows(16, || {
            tiled(0, [&x], |[x]| {
                seen += x.detach().sum(None);
                rows.push(x.size()[0]);
                x.sin()
            })
        }));
        assert!(error(&seen, &x.sum(None)) < 1e-12);
        assert_eq!(rows, expected);
    }
}

#[test]
fn a_weight_that_is_merged_or_built_on_first_use() {
    assert_like_plain(4, || {
        let [x, w, a, b] = leaves([&[18, 6], &[6, 6], &[6, 2], &[2, 6]]);
        let (for_rows, for_sum) = (OnceCell::new(), OnceCell::new());
        let merge = || &w + a.matmul(&b);
        let y = tiled(0, [&x], |[x]| x.matmul(for_rows.get_or_init(merge)).tanh());
        let total = tiled_sum(0, [&y], |[y]| {
            y.matmul(for_sum.get_or_init(merge)).sin().sum(None)
        });
        gradients(total, &[&x, &w, &a, &b])
    });
    assert_like_plain(4, || {
        let [x] = leaves([&[18, 6]]);
        let layer = OnceCell::new();
        let build = || nn::Linear {
            ws: Tensor::empty([5, 6], DOUBLE)
                .uniform_(-1.0, 1.0)
                .set_requires_grad(true),
            bs: Some(Tensor::zeros([5], DOUBLE).set_requires_grad(true)),
        };
        let y = tiled(0, [&x], |[x]| layer.get_or_init(build).forward(&x));
        let layer = layer.get().unwrap();
        gradients(
            y.sin().sum(None),
            &[&x, &layer.ws, layer.bs.as_ref().unwrap()],
        )
    });
}

#[test]
fn a_gradient_inside_the_closure_as_in_a_physics_informed_loss() {
    for creates_graph in [true, false] {
        assert_like_plain(4, || {
            let [x, w, gain, v] = leaves([&[18, 3], &[3, 6], &[6], &[6, 1]]);
            let total = tiled_sum(0, [&x], |[x]| {
                let inner = x.matmul(&w).layer_norm([6], Some(&gain), None, 1e-5, false);
                let u = inner.tanh().matmul(&v);
                let slope = Tensor::run_backward(&[u.sum(None)], &[&x], true, creates_graph);
                (slope[0].narrow(1, 0, 1) - u).square().sum(None)
            });
            gradients(total, &[&x, &w, &gain, &v])
        });
    }
}

#[test]
fn queries_against_borrowed_keys_that_are_the_same_tensor() {
    for rows in [5, 100] {
        assert_like_plain(rows, || {
            let [x] = leaves([&[2, 3, 18, 8]]);
            let first_token = x.narrow(2, 0, 1);
            let y = tiled(2, [&x], |[queries]| {
                attention(&queries, &x, false)
                    + (queries
                        .matmul(&x.transpose(2, 3))
                        .softmax(-1, None)
                        .matmul(&x)
                        - &first_token)
            });
            gradients(y.sin().sum(None), &[&x])
        });
    }
}

#[test]
fn tensors_of_the_tiles_size_whose_rows_are_alike() {
    assert_like_plain(4, || {
        let [x, w, start] = leaves([&[18, 6], &[6, 6], &[6]]);
        let y = tiled(0, [&x], |[x]| {
            let rows = x.size()[0];
            let mut state = Tensor::zeros([rows, 6], DOUBLE) + start.expand([rows, 6], false);
            for _ in 0..2 {
                state = (state.matmul(&w) + &x).tanh();
            }
            let padded = Tensor::zeros([rows, 12], DOUBLE);
            padded.narrow(1, 3, 6).copy_(&state);
            padded + start.repeat([rows, 2])
        });
        gradients(y.sin().sum(None), &[&x, &w, &start])
    });
}

#[test]
fn libtorch_may_pick_other_kernels_for_a_tile_of_another_size() {
    for rows in 1..=3 {
        assert_like_plain(rows, || {
            let [x, experts] = leaves([&[1, 13, 8], &[4, 8, 8]]);
            let classes = x.argmax(-1, false);
            let y = tiled(1, [&x, &classes], |[x, classes]| {
                assert_eq!(x.isfinite().all().int64_value(&[]), 1);
                Tensor::einsum("bnd,edf->bnef", &[&x, &experts], None::<i64>)
                    * classes.one_hot(8).unsqueeze(2)
            });
            gradients(y.sin().sum(None), &[&x, &experts])
        });
    }
}

#[test]
fn images_one_at_a_time() {
    assert_like_plain(1, || {
        let [x, filters, gain] = leaves([&[5, 2, 8, 8], &[4, 2, 3, 3], &[4]]);
        let y = tiled(0, [&x], |[x]| {
            let y = x.conv2d(&filters, None::<Tensor>, 1, 1, 1, 1);
            let y = y
                .group_norm(2, Some(&gain), None, 1e-5, false)
                .max_pool2d_default(2);
            let y = y.instance_norm(Some(&gain), None, None, None, true, 0.1, 1e-5, false);
            y.upsample_nearest2d([8, 8], None, None)
        });
        gradients(y.sin().sum(None), &[&x, &filters, &gain])
    });
}

#[test]
fn a_closure_that_is_vouched_for_may_use_any_operator() {
    assert_like_plain(4, || {
        let [x] = leaves([&[18, 3, 3]]);
        let y = tiled(0, [&x], |[x]| {
            assume_independent_rows();
            x.matrix_exp()
        });
        gradients(y.sin().sum(None), &[&x])
    });
}

#[test]
fn an_input_that_changes_before_backward_is_an_error_only_if_it_was_saved() {
    let _alone = alone();
    let [leaf] = leaves([&[18, 3]]);
    for (is_saved, rows) in [(true, 4), (true, 100), (false, 4)] {
        let mut x = &leaf * 2.0;
        let y = with_rows(rows, || {
            tiled(0, [&x], |[x]| if is_saved { x.sin() } else { x + 1.0 })
        });
        x += 1.0;
        match try_backward(&y.sum(None)) {
            Ok(()) => assert!(!is_saved),
            Err(error) => assert!(is_saved && error.contains("inplace operation"), "{error}"),
        }
    }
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
