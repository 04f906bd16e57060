//! What cannot be tiled gets an error that names the site.

use tch::nn::{self, ModuleT};
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{
    Config, Policy, f_linear_cross_entropy, f_tiled, f_tiled_sum, linear_cross_entropy, tiled,
    tiled_sum,
};

use super::{assert_refused, with_rows};
use crate::support::{FLOAT, alone, fresh_site, leaf, try_backward};

const DEPENDENT: &str = "depend on each other";

#[test]
fn attention_and_positions_are_caught() {
    let _alone = alone();
    for kind in [Kind::Float, Kind::BFloat16] {
        let x = leaf(&[2, 40, 16]).to_kind(kind);
        let attend = |x: &Tensor| {
            let scores = x.matmul(&x.transpose(1, 2)) / 16;
            scores.softmax(-1, None).dropout(0.1, true).matmul(x)
        };
        assert_refused(
            with_rows(16, || f_tiled(1, [&x], |[x]| Ok(attend(&x) + x))),
            "`bmm` works across the rows; tile only the part",
        );
        assert_refused(f_tiled(1, [&x], |[x]| Ok(x.cumsum(1, None))), "`cumsum`");
        let positions = |x: &Tensor| Tensor::arange(x.size()[1], FLOAT).unsqueeze(1);
        assert_refused(f_tiled(1, [&x], |[x]| Ok(positions(&x) + x)), DEPENDENT);
        // Along the batch, its rows are alone.
        with_rows(1, || tiled(0, [&x], |[x]| attend(&x)))
            .sum(None)
            .backward();
    }
}

#[test]
fn batch_norm_is_caught_in_training_and_keeps_its_statistics() {
    let _alone = alone();
    let store = nn::VarStore::new(Device::Cpu);
    let (norm, x) = (
        nn::batch_norm1d(store.root(), 8, Default::default()),
        leaf(&[40, 8]),
    );
    let run = |train| with_rows(16, || f_tiled(0, [&x], |[x]| Ok(norm.forward_t(&x, train))));
    assert!(run(false).is_ok());
    assert_refused(run(true), DEPENDENT);
    assert_eq!(norm.running_mean.abs().sum(None).double_value(&[]), 0.0);
}

#[test]
fn a_mean_is_caught_behind_dropout_and_ignored_labels() {
    let _alone = alone();
    let (x, labels) = (
        leaf(&[64, 8]),
        Tensor::zeros([64], (Kind::Int64, Device::Cpu)),
    );
    drop(labels.narrow(0, 0, 60).fill_(-100));
    let mean =
        |[x, labels]: [Tensor; 2]| Ok(x.dropout(0.5, true).cross_entropy_for_logits(&labels));
    assert_refused(
        f_tiled_sum(0, [&x, &labels], mean),
        "divide or add to the total outside",
    );
    assert_refused(
        f_tiled_sum(0, [&x], |[x]| Ok(x.square().mean(None))),
        DEPENDENT,
    );
    assert_refused(
        f_tiled(0, [&x], |[x]| Ok(&x - x.mean_dim(0, true, None))),
        DEPENDENT,
    );
}

#[test]
fn zeros_and_tiny_gains_hide_nothing() {
    let _alone = alone();
    let (x, table) = (
        leaf(&[40, 8]),
        Tensor::zeros([40, 8], FLOAT).set_requires_grad(true),
    );
    for gain in [0.0, 1e-5] {
        let attend = |x: &Tensor| x.matmul(&x.tr()).softmax(-1, None).matmul(x);
        assert_refused(f_tiled(0, [&x], |[x]| Ok(&x + gain * attend(&x))), "`mm`");
        assert_refused(
            f_tiled(0, [&(&x * gain)], |[x]| Ok(x.cumsum(0, None))),
            "`cumsum`",
        );
    }
    let with_positions = |[x]: [Tensor; 1]| Ok(table.narrow(0, 0, x.size()[0]) + x);
    assert_refused(f_tiled(0, [&x], with_positions), "table of positions");
}

#[test]
fn a_mean_is_caught_in_every_batch_however_it_is_written() {
    let _alone = alone();
    let x = leaf(&[34, 8]);
    let sum = |x: &Tensor, labels: &Tensor| {
        x.cross_entropy_loss(labels, None::<Tensor>, Reduction::Sum, -100, 0.0)
    };
    let count = |labels: &Tensor| labels.ne(-100).sum(None);
    type Mean<'a> = &'a dyn Fn(&Tensor, &Tensor) -> Tensor;
    let means: [Mean<'_>; 5] = [
        &|x, labels| x.cross_entropy_for_logits(labels),
        &|x, labels| sum(x, labels) / count(labels),
        &|x, labels| sum(x, labels) / count(labels).double_value(&[]),
        &|x, labels| sum(x, labels) / x.size()[0] as f64,
        &|x, labels| x.index(&[Some(labels.ne(-100))]).square().mean(None),
    ];
    for _ in 0..40 {
        let is_ignored = Tensor::rand([34], FLOAT).lt(0.85);
        let labels = Tensor::zeros([34], (Kind::Int64, Device::Cpu)).masked_fill(&is_ignored, -100);
        for mean in means {
            let outcome = with_rows(17, || {
                f_tiled_sum(0, [&x, &labels], |[x, labels]| Ok(mean(&x, &labels)))
            });
            assert_refused(outcome, DEPENDENT);
        }
    }
}

#[test]
fn state_that_would_change_once_for_each_tile() {
    let _alone = alone();
    let (x, mut average) = (leaf(&[40, 8]), Tensor::ones([8], FLOAT));
    let update = |[x]: [Tensor; 1]| {
        average *= 0.9;
        average += x.detach().mean_dim(0, false, None) * 0.1;
        Ok(x)
    };
    assert_refused(
        with_rows(16, || f_tiled(0, [&x], update)),
        "`mul_` changes a tensor",
    );
    assert!(average.equal(&Tensor::ones([8], FLOAT)));

    let mut balance_losses = Vec::new();
    let route = |[x]: [Tensor; 1]| {
        let scores = x.softmax(-1, None);
        balance_losses.push(scores.sum_dim_intlist(0, false, None).square().sum(None));
        Ok(scores)
    };
    assert_refused(
        with_rows(16, || f_tiled(0, [&x], route)),
        "`pow` takes a sum",
    );

    let mut last_tile: Option<Tensor> = None;
    let carry = |[x]: [Tensor; 1]| {
        Ok(last_tile
            .replace(x.sin())
            .map_or(0.into(), |last| last.sum(None))
            + x)
    };
    assert_refused(with_rows(16, || f_tiled(0, [&x], carry)), "an earlier tile");
}

#[test]
fn one_draw_for_each_sample_is_valid_only_along_the_samples() {
    let _alone = alone();
    let x = leaf(&[12, 12, 8]);
    let drop_path = |[x]: [Tensor; 1]| Ok(Tensor::rand([x.size()[0], 1, 1], FLOAT).lt(0.9) * x);
    for rows in [1, 4] {
        assert_refused(
            with_rows(rows, || f_tiled(1, [&x], drop_path)),
            "stochastic depth",
        );
        assert!(with_rows(rows, || f_tiled(0, [&x], drop_path)).is_ok());
    }
}

#[test]
fn a_branch_in_rust_that_the_whole_could_take_otherwise() {
    let _alone = alone();
    let x = Tensor::ones([40, 8], FLOAT);
    drop(x.get(30).fill_(100.0));
    let is_true = |flag: Tensor| flag.int64_value(&[]) != 0;
    let branches: [&dyn Fn(&Tensor) -> bool; 4] = [
        &|x| is_true(x.gt(50.0).any()),
        &|x| x.gt(0.0).sum(None).int64_value(&[]) > 200,
        &|x| is_true(x.gt(0.0).sum(None).gt(200)),
        &|_| Tensor::rand([1], FLOAT).double_value(&[0]) < 0.5,
    ];
    for rows in [1, 2, 16] {
        for branch in branches {
            let layer = |[x]: [Tensor; 1]| Ok(if branch(&x) { x.sin() } else { x.cos() });
            assert_refused(with_rows(rows, || f_tiled(0, [&x], layer)), DEPENDENT);
        }
    }
}

#[test]
fn counts_that_libtorch_takes_over_all_the_indices() {
    let _alone = alone();
    let (table, ids) = (
        leaf(&[40, 8]),
        Tensor::arange(40, (Kind::Int64, Device::Cpu)),
    );
    let scaled = |[ids]: [Tensor; 1]| Tensor::f_embedding(&table, &ids, -1, true, false);
    assert_refused(f_tiled(0, [&ids], scaled), "`embedding`");
    let with_as_many_classes_as_seen =
        |[ids]: [Tensor; 1]| ids.one_hot(-1).f_mean_dim(-1, false, Kind::Float);
    assert_refused(
        with_rows(16, || f_tiled(0, [&ids], with_as_many_classes_as_seen)),
        DEPENDENT,
    );
}

#[test]
fn a_write_to_the_input_is_refused_and_changes_nothing() {
    let _alone = alone();
    for (shape, dim) in [(&[40, 8][..], 0), (&[2, 40, 8], 1)] {
        let x = leaf(shape).sin();
        let before = x.copy();
        assert_refused(
            with_rows(16, || f_tiled(dim, [&x], |[mut x]| x.f_relu_())),
            "`relu_` writes to the tile's input",
        );
        assert!(x.equal(&before));
    }
}

#[test]
fn a_second_argument_that_is_not_split_is_named() {
    let _alone = alone();
    let (x, residual) = (leaf(&[2, 40, 8]), leaf(&[2, 40, 8]));
    for rows in [16, 100] {
        assert_refused(
            with_rows(rows, || f_tiled(-2, [&x], |[x]| x.f_add(&residual))),
            "a second argument",
        );
    }
}

#[test]
fn an_operator_with_no_rule_and_a_raw_kernel_are_not_taken_on_trust() {
    let _alone = alone();
    let x = leaf(&[40, 3, 3]);
    assert_refused(
        f_tiled(0, [&x], |[x]| Ok(x.matrix_exp())),
        "assume_independent_rows",
    );
    assert_refused(
        f_tiled(0, [&x], |[x]| Ok(x.empty_like() + x)),
        "no operator has filled",
    );
    let from_rust = |[x]: [Tensor; 1]| {
        let positions = Vec::from_iter(0..x.size()[0]);
        Ok(Tensor::from_slice(&positions).view([-1, 1, 1]) + x)
    };
    assert_refused(f_tiled(0, [&x], from_rust), "table of positions");
}

#[test]
fn sizes_that_do_not_match() {
    let _alone = alone();
    let (x, y) = (leaf(&[40, 8]), leaf(&[39, 8]));
    assert_refused(
        f_tiled(0, [&x, &y], |[x, y]| Ok(x + y)),
        "[[40, 8], [39, 8]]",
    );
    assert_refused(f_tiled(2, [&x], |[x]| Ok(x)), "no dimension 2");
    assert_refused(f_tiled(-3, [&x], |[x]| Ok(x)), "no dimension -3");
    assert_refused(f_tiled(0, [&Tensor::new()], |[x]| Ok(x)), "[[]]");
    assert_refused(f_tiled(0, [], |[]| Ok(leaf(&[1]))), "must have one size");
    assert_refused(
        f_tiled(0, [&x], |[x]| Ok(x.sum(None))),
        "add the results up with `tiled_sum`",
    );
    assert_refused(
        f_tiled_sum(0, [&x], |[x]| Ok(x)),
        "join the results with `tiled`",
    );
}

#[test]
fn a_closures_error_is_returned_and_the_next_step_trains() {
    let _alone = alone();
    let x = leaf(&[40, 8]);
    let run = |shortest: i64| {
        let tile = |[x]: [Tensor; 1]| x.f_narrow(0, 0, shortest).map(|_| x.sin().sum(None));
        with_rows(19, || f_tiled_sum(0, [&x], tile))
    };
    assert!(run(3).unwrap_err().to_string().contains("exceeds"));
    run(2).unwrap().backward();
    assert!(x.grad().equal(&x.cos()));
}

#[test]
fn the_ready_head_checks_its_arguments() {
    let _alone = alone();
    let (hidden, weight) = (leaf(&[2, 20, 8]), leaf(&[5, 8]));
    let labels = Tensor::zeros([2, 20], (Kind::Int64, Device::Cpu));
    let loss = |weight: &Tensor, bias, labels: &Tensor, smoothing| {
        f_linear_cross_entropy(
            &hidden,
            weight,
            bias,
            labels,
            Reduction::Mean,
            -100,
            smoothing,
        )
    };
    assert_refused(loss(&weight.tr(), None, &labels, 0.0), "weight [8, 5]");
    assert_refused(loss(&weight, Some(&weight), &labels, 0.0), "bias [5, 8]");
    assert_refused(loss(&weight, None, &labels.tr(), 0.0), "labels [20, 2]");
    assert_refused(
        loss(&weight, None, &labels.to_kind(Kind::Float), 0.0),
        "Int64, not Float",
    );
    assert_refused(loss(&weight, None, &labels, f64::NAN), "from 0 to 1");
    for label in [5, -1] {
        let error = loss(&weight, None, &(&labels + label), 0.0).unwrap_err();
        assert!(error.to_string().contains("out of bounds"), "{error}");
    }
}

#[test]
fn splitting_over_no_ranks_is_an_error_from_backward() {
    let _alone = alone();
    let (x, head) = (leaf(&[40, 8]), leaf(&[5, 8]));
    let labels = Tensor::zeros([40], (Kind::Int64, Device::Cpu));
    let config = Config::new(Policy::new().tile(16).distribute_saved_activations(true));
    let losses = config.scope(|| {
        [
            linear_cross_entropy(&x, &head, None, &labels, Reduction::Mean, -100, 0.0),
            tiled_sum(0, [&x], |[x]| x.sin().sum(None)),
            tiled(0, [&x], |[x]| x.sin()).sum(None),
        ]
    });
    for loss in losses.unwrap() {
        let error = try_backward(&loss).unwrap_err();
        assert!(error.contains("no tensor-parallel group"), "{error}");
    }
}

#[test]
fn options_that_cannot_be_used_are_an_error_from_backward() {
    let _alone = alone();
    let (x, site) = (leaf(&[40, 8]), fresh_site(Policy::new().tile(0)));
    let y = site.lone().tiled(0, [&x], |[x]| x.sin());
    assert!(y.equal(&x.sin()));
    let error = try_backward(&y.sum(None)).unwrap_err();
    assert!(error.contains("`tile`"), "{error}");
}
