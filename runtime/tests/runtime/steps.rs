//! Compares a site's first steps with the plain run's, for programs that change from step to step.

use std::cell::Cell;

use tch::Tensor;
use tch_checkpoint::__private::Site;
use tch_checkpoint::Policy;

use crate::support::*;

const STEPS: usize = 3;

/// Each step, counted from zero, must equal the plain run, and the last must hold less.
#[track_caller]
pub(crate) fn assert_steps_are_same(
    policy: Policy,
    program: impl Fn(Site, usize) -> Vec<Tensor>,
) -> [Run; STEPS] {
    let _alone = alone();
    let site = fresh_site(policy);
    std::array::from_fn(|step| {
        let plain = Run::plain(|| program(site, step));
        let run = Run::of(|| program(site, step));
        assert!(
            run.results == plain.results,
            "step {step} differs from the plain run"
        );
        let (held, plain) = (run.held, plain.held);
        assert!(
            step + 1 < STEPS || held < plain,
            "held {held} bytes, and the plain run {plain}"
        );
        run
    })
}

/// `forward` returns an output and its leaves. In each step, their gradients must be the plain
/// run's, or else backward must name the site in an error.
#[track_caller]
pub(crate) fn assert_same_or_refused(forward: impl Fn(Site, usize) -> (Tensor, Vec<Tensor>)) {
    let _alone = alone();
    let site = fresh_site(Policy::new());
    for step in 0..STEPS {
        let refusal = Cell::new(None);
        let program = || {
            let (output, leaves) = forward(site, step);
            let loss = total(&output);
            forward_is_done();
            refusal.set(try_backward(&loss).err());
            leaves.iter().map(Tensor::grad).collect()
        };
        let plain = Run::plain(program);
        assert_eq!(refusal.take(), None, "the plain run is refused");
        let run = Run::of(program);
        assert!(run.held < plain.held);
        match refusal.take() {
            Some(error) => assert!(error.contains("checkpoint at "), "{error}"),
            None => assert!(run.results == plain.results, "step {step} differs silently"),
        }
    }
}
