//! Regions with other regions, or a backward pass, inside them.

use tch::nn::{self, Module};
use tch::{Kind, Tensor};
use tch_checkpoint::{Group, Policy, SequentialExt, checkpoint};

use crate::support::*;

#[test]
fn a_step_of_meta_learning_holds_about_its_input() {
    let run = assert_same(|| {
        let (x, w) = (input(), weight());
        model_is_built();
        let task = &x * 1.0;
        let y = checkpoint(|| {
            let model = |w: &Tensor| (0..4).fold(task.shallow_clone(), |x, _| work(&x.matmul(w)));
            let loss = model(&w).square().mean(Kind::Float);
            let gradient = Tensor::run_backward(&[loss], &[&w], true, true).remove(0);
            model(&(&w - gradient * 0.1))
        });
        drop(task);
        backward_from_sum(y, &[&x, &w])
    });
    assert!(run.held < 2 * BOUNDARY, "held {} bytes", run.held);
}

#[test]
fn an_outer_region_rebuilds_the_inputs_that_it_made_for_inner_ones() {
    let run = assert_same(|| {
        let x = input();
        model_is_built();
        let hidden = &x * 1.0;
        let y = checkpoint(|| {
            let branches = (1..=16).map(|scale| {
                let part = &hidden * f64::from(scale);
                checkpoint(|| work(&part))
            });
            branches.reduce(|sum, branch| sum + branch).unwrap()
        });
        drop(hidden);
        backward_from_sum(y, &[&x])
    });
    assert_eq!(run.held, BOUNDARY + LOSS_BYTES);
    assert_eq!(run.reported(), BOUNDARY);
}

/// Two stages of 24 layers, as the attribute builds them from a loop inside a loop.
fn peak_of_stages(outer: &Policy, inner: &Policy) -> usize {
    let (stages, layers) = (fresh_site(outer.clone()), fresh_site(inner.clone()));
    let run = assert_same(|| {
        let mut model = nn::seq();
        for (turn, _) in stages.layers(0..2) {
            let mut stage = nn::seq();
            for (turn, _) in layers.layers(0..24) {
                stage = stage.add_in_turn(turn, nn::func(|x| x + work(x)));
            }
            model = model.add_in_turn(turn, stage);
        }
        let x = input();
        model_is_built();
        backward_from_sum(model.forward(&x), &[&x])
    });
    run.peak
}

#[test]
fn a_group_in_a_builder_loop_inside_another_lowers_the_peak() {
    let (none, group) = (Policy::new(), Policy::new().group(Group::Layers(4)));
    let ungrouped = peak_of_stages(&none, &none);
    let peaks = [&none, &group].map(|outer| peak_of_stages(outer, &group));
    assert!(
        peaks.iter().all(|peak| *peak < ungrouped * 2 / 3),
        "{peaks:?} of {ungrouped}"
    );
}
