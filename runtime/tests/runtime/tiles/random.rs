//! Random closures. Each one that mixes rows must be refused, and each other one must be accurate.

use std::env;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tch::{Kind, TchError, Tensor};
use tch_checkpoint::{f_tiled, f_tiled_sum};

use super::routing::{EXPERTS, Experts, STYLES};
use super::{DOUBLE, plain, with_rows};
use crate::releases::attention;
use crate::support::{alone, is_computable};

const WIDTH: i64 = 8;
const LONGEST: i64 = 40;

/// The weights of one layer. The rows lie along dimension 1 of `[batch, rows, WIDTH]`.
struct Weights {
    matrix: Tensor,
    vector: Tensor,
    /// `[LONGEST, WIDTH]`, for keys or positions.
    table: Tensor,
    experts: Tensor,
    /// It scales the layer's branch, and may be zero or tiny.
    gain: Tensor,
}

type Layer = fn(&Tensor, &Weights) -> Tensor;

fn attend(queries: &Tensor, keys: &Tensor, is_causal: bool) -> Tensor {
    let [queries, keys] = [queries, keys].map(|it| it.unsqueeze(1));
    attention(&queries, &keys, is_causal).squeeze_dim(1)
}

fn experts(x: &Tensor, weights: &Weights, style: usize, has_capacity: bool) -> Tensor {
    let router = weights.matrix.narrow(1, 0, EXPERTS);
    Experts {
        router: &router,
        weights: &weights.experts,
        style: STYLES[style],
        has_capacity,
    }
    .forward(x)
}

fn keys(x: &Tensor, weights: &Weights) -> Tensor {
    weights.table.expand([x.size()[0], LONGEST, WIDTH], false)
}

fn convolve(x: &Tensor, weights: &Weights, size: i64) -> Tensor {
    let filters = weights.experts.narrow(0, 0, size).permute([1, 2, 0]);
    x.transpose(1, 2)
        .conv1d(&filters, None::<Tensor>, 1, size / 2, 1, 1)
        .transpose(1, 2)
}

const ROW_WISE: &[Layer] = &[
    |x, w| x.linear(&w.matrix, Some(&w.vector)).gelu("none"),
    |x, w| x.reshape([-1, WIDTH]).mm(&w.matrix).silu().view_as(x),
    |x, w| {
        x.matmul(&w.matrix.narrow(1, 0, 2))
            .matmul(&w.matrix.narrow(0, 0, 2))
    },
    |x, w| x.layer_norm([WIDTH], Some(&w.vector), None, 1e-5, false),
    |x, w| x * (x.square().mean_dim(-1, true, None) + 1e-2).rsqrt() * &w.vector,
    |x, _| x.softmax(-1, None) + x.cumsum(-1, None).sin(),
    |x, _| x - x.mean_dim(0, true, None),
    |x, _| x.flip([0, 2]) * x.roll([1], [2]).tanh(),
    |x, _| Tensor::cat(&[x.narrow(2, 4, 4).neg(), x.narrow(2, 0, 4)], 2),
    |x, w| {
        x.transpose(0, 1)
            .contiguous()
            .matmul(&w.matrix)
            .transpose(0, 1)
    },
    |x, w| {
        w.matrix
            .matmul(&x.transpose(1, 2))
            .transpose(1, 2)
            .sigmoid()
    },
    |x, w| attend(x, &keys(x, w), false),
    |x, w| x.matmul(&w.table.tr()).softmax(-1, None).matmul(&w.table),
    |x, w| convolve(x, w, 1),
    |x, _| {
        x.unflatten(2, [2, 4])
            .logsumexp([-1], false)
            .repeat([1, 1, 4])
    },
    |x, _| Tensor::stack(&[x.sin(), x.cos()], 0).sum_dim_intlist(0, false, None),
    |x, w| (x * &w.vector).tanh_().constant_pad_nd([1, -1]),
    |x, w| (x.ones_like() * &w.vector).matmul(&w.matrix) * x.cos(),
    |x, w| experts(x, w, 0, false),
    |x, w| experts(x, w, 1, false),
    |x, w| experts(x, w, 2, false),
    |x, w| experts(x, w, 3, false),
];

const MIXING: &[Layer] = &[
    |x, _| attend(x, x, false),
    |x, w| attend(x, &keys(x, w), true),
    |x, _| x.matmul(&x.transpose(1, 2)).softmax(-1, None).matmul(x),
    |x, _| x.matmul(&x.transpose(1, 2).matmul(x)),
    |x, _| x - x.mean_dim(1, true, None),
    |x, _| x / (x.abs().sum(None) + 1.0),
    |x, _| x / (x.abs().max() + 1.0),
    |x, _| x.softmax(1, None),
    |x, _| x.cumsum(1, None),
    |x, _| x.flip([1]),
    |x, _| x.roll([1], [1]),
    |x, _| x.constant_pad_nd([0, 0, 1, -1]),
    |x, _| x - x.narrow(1, 0, 1),
    |x, _| x.sort(1, false).0,
    |x, _| x.transpose(1, 2).reshape_as(x),
    |x, _| x.flatten(1, 2).softmax(-1, None).view_as(x),
    |x, _| x / x.size()[1] as f64,
    |x, w| x + w.table.narrow(0, 0, x.size()[1]),
    |x, w| x + w.table.get(x.size()[1] - 1),
    |x, _| x * Tensor::arange(x.size()[1], (x.kind(), x.device())).unsqueeze(1),
    |x, w| convolve(x, w, 3),
    |x, _| {
        x.transpose(1, 2)
            .batch_norm(None::<Tensor>, None, None, None, true, 0.1, 1e-5, false)
            .transpose(1, 2)
    },
    |x, _| {
        x.transpose(1, 2)
            .group_norm(2, None::<Tensor>, None, 1e-5, false)
            .transpose(1, 2)
    },
    |x, _| {
        x.transpose(1, 2)
            .avg_pool1d(3, 1, 1, false, true)
            .transpose(1, 2)
    },
    |x, _| x * Tensor::rand([x.size()[0], 1, 1], (x.kind(), x.device())),
    |x, w| experts(x, w, 0, true),
    |x, w| experts(x, w, 1, true),
    |x, w| experts(x, w, 2, true),
    |x, w| experts(x, w, 3, true),
];

#[derive(Clone, Debug)]
struct Case {
    /// Each layer's index in `ROW_WISE`, and its gain.
    layers: Vec<(usize, f64)>,
    /// A layer's index in `MIXING`, its gain, and how many layers come before it.
    mixing: Option<(usize, f64, usize)>,
    weight_scale: f64,
    shape: [i64; 2],
    rows: usize,
    is_a_sum: bool,
    seed: i64,
}

fn cases() -> impl Strategy<Value = Case> {
    let scale = || prop::sample::select(vec![0.0, 1e-5, 0.5, 0.5]);
    let layers = prop::collection::vec((0..ROW_WISE.len(), scale()), 1..5);
    let mixing = prop::option::of((0..MIXING.len(), scale(), 0..5_usize));
    let sizes = (1..4_i64, 13..=LONGEST, 1..12_usize);
    (layers, mixing, scale(), sizes, any::<bool>(), 0..i64::MAX).prop_map(
        |(layers, mixing, weight_scale, (batch, length, rows), is_a_sum, seed)| Case {
            layers,
            mixing,
            weight_scale,
            shape: [batch, length],
            rows,
            is_a_sum,
            seed,
        },
    )
}

impl Case {
    /// The loss and all gradients in one vector, from numbers that are the same in every type.
    fn train(&self, kind: Kind) -> Result<Tensor, TchError> {
        tch::manual_seed(self.seed);
        let mut leaves = Vec::new();
        let mut leaf = |values: Tensor| {
            leaves.push(
                values
                    .to_kind(Kind::BFloat16)
                    .to_kind(kind)
                    .set_requires_grad(true),
            );
            leaves[leaves.len() - 1].shallow_clone()
        };
        let mut layers = Vec::from_iter(
            self.layers
                .iter()
                .map(|(index, gain)| (ROW_WISE[*index], *gain)),
        );
        if let Some((index, gain, place)) = self.mixing {
            layers.insert(place.min(layers.len()), (MIXING[index], gain));
        }
        let x = leaf(Tensor::randn([self.shape[0], self.shape[1], WIDTH], DOUBLE));
        let random = |sizes: &[i64]| Tensor::randn(sizes, DOUBLE) * self.weight_scale;
        let weights = Vec::from_iter(layers.iter().map(|(_, gain)| Weights {
            matrix: leaf(random(&[WIDTH, WIDTH])),
            vector: leaf(random(&[WIDTH])),
            table: leaf(random(&[LONGEST, WIDTH])),
            experts: leaf(random(&[EXPERTS, WIDTH, WIDTH])),
            gain: leaf(Tensor::full([WIDTH], *gain, DOUBLE)),
        }));
        let closure = |mut x: Tensor| {
            for ((layer, _), weights) in layers.iter().zip(&weights) {
                x = &x + &weights.gain * layer(&x, weights);
            }
            x
        };
        let total = |y: Tensor| y.to_kind(Kind::Double).sin().sum(None);
        let loss = if self.is_a_sum {
            f_tiled_sum(1, [&x], |[x]| Ok::<_, TchError>(total(closure(x))))?
        } else {
            total(f_tiled(1, [&x], |[x]| Ok::<_, TchError>(closure(x)))?)
        };
        loss.f_backward()?;
        let gradient = |leaf: &Tensor| {
            if leaf.grad().defined() {
                leaf.grad()
            } else {
                leaf.zeros_like()
            }
        };
        let all = leaves.iter().map(gradient).chain([loss.detach()]);
        Ok(Tensor::cat(
            &Vec::from_iter(all.map(|it| it.to_kind(Kind::Double).flatten(0, -1))),
            0,
        ))
    }

    fn check(&self, kinds: &[Kind]) -> Result<(), TestCaseError> {
        if self.mixing.is_some() {
            for &kind in kinds {
                let refusal = with_rows(self.rows, || self.train(kind))
                    .err()
                    .map(|it| it.to_string());
                prop_assert!(
                    refusal.as_ref().is_some_and(|it| it.contains("tiles at")),
                    "{kind:?}: {refusal:?}"
                );
            }
            return Ok(());
        }
        let exact = plain(|| self.train(Kind::Double))?;
        let distance = |results: Tensor| (results - &exact).norm().double_value(&[]);
        let size = exact.norm().double_value(&[]);
        prop_assert!(distance(with_rows(self.rows, || self.train(Kind::Double))?) <= 1e-12 * size);
        for &kind in kinds {
            // The plain run can be right by luck, so it counts as off by at least one rounding.
            let rounding = size
                * if kind == Kind::Float {
                    2_f64.powi(-24)
                } else {
                    2_f64.powi(-8)
                };
            let of_plain = distance(plain(|| self.train(kind))?).max(rounding);
            let of_tiles = distance(with_rows(self.rows, || self.train(kind))?);
            prop_assert!(
                of_tiles <= 2.0 * of_plain,
                "{kind:?}: {of_tiles} against {of_plain}"
            );
        }
        Ok(())
    }
}

/// The call's first tile happens to drop as many tokens of each.
#[test]
fn a_capacity_in_rust_is_refused_in_tiles_of_one_row() {
    let _alone = alone();
    let case = Case {
        layers: vec![(0, 0.5)],
        mixing: Some((MIXING.len() - 1, 0.0, 0)),
        weight_scale: 1e-5,
        shape: [3, 25],
        rows: 1,
        is_a_sum: false,
        seed: 8_029_776_879_808_862_918,
    };
    case.check(&[Kind::Float]).unwrap();
}

#[test]
fn a_random_closure_is_refused_exactly_if_it_mixes_rows() {
    let _alone = alone();
    let kinds = Vec::from_iter(
        [Kind::Float, Kind::BFloat16]
            .into_iter()
            .filter(|kind| is_computable(*kind)),
    );
    let config = Config {
        cases: env::var("PROPTEST_CASES").map_or(150, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    if let Err(failure) = TestRunner::new(config).run(&cases(), |case| case.check(&kinds)) {
        panic!("{failure}");
    }
}
