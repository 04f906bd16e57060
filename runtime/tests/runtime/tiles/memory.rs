//! What tiles take, and how many rows they get.

use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{
    Config, Peak, Policy, checkpoint, checkpoint_with, is_recomputing, last_step,
    linear_cross_entropy, tiled,
};

use super::{HEADS, Head, IGNORED, Model, plain, with_rows};
use crate::support::{alone, leaf, work};

fn peak_of(body: impl FnOnce()) -> usize {
    let meter = Meter::start(Device::Cpu);
    body();
    meter.peak()
}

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
    for (head, tiles) in [(Head::Sum, 4), (Head::Ready, 8)] {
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

/// The rows of the first tile, where each row makes 16 KiB.
fn rows_under(outer: &Policy, config: Policy) -> i64 {
    let (x, mut rows) = (leaf(&[10_000, 1]), None);
    let tile = |[x]: [Tensor; 1]| {
        if !is_recomputing() {
            rows.get_or_insert(x.size()[0]);
        }
        x.repeat([1, 4095]).sum_dim_intlist(1, true, None)
    };
    drop(
        Config::new(config)
            .scope(|| checkpoint_with(outer, || tiled(0, [&x], tile)))
            .unwrap(),
    );
    rows.unwrap()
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
