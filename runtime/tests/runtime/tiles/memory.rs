//! What tiles take, and how many rows they get.

use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{
    Config, Peak, Policy, checkpoint, checkpoint_with, last_step, linear_cross_entropy, tiled,
    tiled_sum,
};

use super::{HEADS, Head, IGNORED, Model, peak_of, plain, with_rows};
use crate::support::{alone, leaf, work};

#[test]
fn the_peak_falls_in_training_and_under_no_grad_from_the_first_step_on() {
    let _alone = alone();
    let model = Model::new(Kind::Float, [1, 4096]);
    for head in HEADS {
        let train = || peak_of(|| model.loss(head).backward());
        let evaluate = || peak_of(|| drop(tch::no_grad(|| model.loss(head))));
        for run in [&train as &dyn Fn() -> usize, &evaluate] {
            let (whole, tiles) = (plain(run), with_rows(128, run));
            assert!(5 * tiles < 2 * whole, "{head:?}: {tiles} of {whole} bytes");
        }
    }
}

#[test]
fn a_sum_replays_nothing() {
    let _alone = alone();
    let model = Model::new(Kind::Float, [2, 64]);
    for (head, tiles) in [(Head::Sum, 4), (Head::Ready, 6)] {
        with_rows(16, || model.loss(head)).backward();
        let report = last_step();
        let [mlp, head] = &report.sites[..] else {
            panic!("{report}");
        };
        assert!(mlp.replayed_operators > 0 && head.replayed_operators == 0);
        assert_eq!((mlp.regions, head.regions), (4, tiles));
        assert_eq!(report.warnings, [""; 0]);
    }
}

#[test]
fn a_layer_rebuilds_its_tiles_inputs() {
    let _alone = alone();
    let x = leaf(&[256, 64]);
    let meter = Meter::start(Device::Cpu);
    let loss = with_rows(32, || checkpoint(|| tiled(0, [&work(&x)], |[x]| work(&x)))).sum(None);
    assert!(meter.held() < 1024, "{}", meter.held());
    loss.backward();
}

/// The rows of the largest tile, where each row makes 16 KiB.
fn rows_under(outer: &Policy, config: Policy) -> i64 {
    let (x, mut rows) = (leaf(&[40_010, 1]), 0);
    let tile = |[x]: [Tensor; 1]| {
        rows = rows.max(x.size()[0]);
        x.repeat([1, 4095]).sum_dim_intlist(1, true, None)
    };
    drop(
        Config::new(config)
            .scope(|| checkpoint_with(outer, || tiled(0, [&x], tile)))
            .unwrap(),
    );
    rows
}

/// The rows of each tile of a call.
fn tiles_of(dim: i64, x: &Tensor, closure: impl Fn(&Tensor) -> Tensor) -> Vec<i64> {
    let mut rows = Vec::new();
    let policy = Policy::new().peak(Peak::Bytes(8 << 20));
    let tile = |[x]: [Tensor; 1]| {
        rows.push(x.size()[dim as usize]);
        closure(&x)
    };
    drop(Config::new(policy).scope(|| tiled(dim, [x], tile)).unwrap());
    rows
}

#[test]
fn a_row_costs_what_it_does_at_this_calls_shapes() {
    let _alone = alone();
    let attend = |length| {
        let x = leaf(&[length, 8]);
        tiles_of(0, &x, |queries| {
            queries.matmul(&x.tr()).softmax(-1, None).matmul(&x)
        })
    };
    assert_eq!([attend(32), attend(32)], [vec![16, 14, 2], vec![32]]);
    assert_eq!(attend(2000)[..3], [16, 64, 64]);
    assert_eq!(attend(2000)[..3], [64, 64, 64]);
}

#[test]
fn tokens_count_across_the_batch() {
    let _alone = alone();
    let up = leaf(&[4, 64]);
    let usual_tokens = |[batch, length]: [i64; 2]| {
        let rows = tiles_of(1, &leaf(&[batch, length, 4]), |x| {
            x.matmul(&up).sin().matmul(&up.tr())
        });
        batch * rows[2]
    };
    assert_eq!(
        [usual_tokens([1, 8192]), usual_tokens([512, 16])],
        [1024, 1024]
    );
}

#[test]
fn where_tiles_would_not_lower_the_peak_the_closure_runs_whole() {
    let _alone = alone();
    let (x, weight) = (leaf(&[300, 1024]), leaf(&[1024, 2048]));
    let run = || tiles_of(0, &x, |x| x.matmul(&weight).sin());
    assert_eq!([run(), run()], [vec![16, 284], vec![300]]);
}

#[test]
fn the_result_and_the_inputs_gradient_exist_once() {
    let _alone = alone();
    let x = leaf(&[4096, 64]);
    let (bytes, mut y) = (4 * x.numel(), Tensor::new());
    let forward = peak_of(|| y = with_rows(64, || tiled(0, [&x], |[x]| x.sin())));
    let backward = peak_of(|| y.sum(None).backward());
    let summed =
        peak_of(|| with_rows(64, || tiled_sum(0, [&x], |[x]| x.sin().sum(None))).backward());
    assert!(
        forward.max(backward).max(summed) < bytes * 5 / 4,
        "{forward}, {backward}, {summed}"
    );
}

#[test]
fn rows_come_from_the_option_or_else_from_the_peak_and_the_closure() {
    let _alone = alone();
    let (none, small) = (Policy::new(), Policy::new().peak(Peak::Bytes(16 << 20)));
    assert_eq!(rows_under(&none, Policy::new()), 8192);
    assert_eq!(rows_under(&none, Policy::new().peak(Peak::Auto)), 8192);
    assert_eq!(rows_under(&none, small.clone()), 128);
    assert_eq!(rows_under(&small, Policy::new()), 128);
    assert_eq!(rows_under(&none, small.tile(1000)), 1000);
    assert_eq!(rows_under(&none.tile(500), Policy::new()), 500);
}

#[test]
fn the_ready_head_makes_no_second_gradient_of_its_weight() {
    let _alone = alone();
    let (hidden, weight) = (leaf(&[64, 256]), leaf(&[4096, 256]));
    let labels = Tensor::zeros([64], (Kind::Int64, Device::Cpu));
    let loss = || {
        linear_cross_entropy(
            &hidden,
            &weight,
            None,
            &labels,
            Reduction::Mean,
            IGNORED,
            0.0,
        )
    };
    let peak = peak_of(|| (with_rows(16, loss) * 0.5).backward());
    assert!(peak < 4 * weight.numel() * 5 / 4, "{peak}");
}

#[test]
fn the_option_without_tiles_gets_a_warning() {
    let _alone = alone();
    with_rows(16, || checkpoint(|| work(&leaf(&[4, 4]))))
        .sum(None)
        .backward();
    assert!(last_step().warnings[0].contains("`tile` does nothing"));
}
