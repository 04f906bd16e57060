//! The check for GPUs passes what rounds as the plain runs do, and nothing else. This needs values, so
//! it runs on the CPU.

use std::cell::Cell;

use tch::nn::VarStore;
use tch::{Device, Tensor};
use tch_checkpoint_cuda_check::{Likeness, PlainRuns};
use tch_checkpoint_examples::step::Outcome;

use crate::support::in_new_process;

fn with_loss(loss: f64) -> Outcome {
    tch::manual_seed(0);
    Outcome::capture(&VarStore::new(Device::Cpu), &Tensor::from(loss))
}

#[test]
fn an_error_is_bounded_by_the_spread_of_the_plain_runs() {
    in_new_process(
        |_| (),
        || {
            let wrong = Likeness::Different("the loss".to_owned());
            let repeating = PlainRuns::of(true, || with_loss(1.0));
            assert_eq!(repeating.judge(&with_loss(1.0)), Likeness::Identical);
            assert_eq!(repeating.judge(&with_loss(1.0 + 1e-12)), wrong);

            let calls = Cell::new(0.0);
            let racing = PlainRuns::of(false, || {
                with_loss(1.0 + 1e-5 * calls.replace(calls.get() + 1.0))
            });
            assert_eq!(racing.judge(&with_loss(1.0 + 5e-5)), Likeness::WithinSpread);
            assert_eq!(racing.judge(&with_loss(1.001)), wrong);
            assert_eq!(racing.judge(&with_loss(f64::NAN)), wrong);
        },
    );
}
