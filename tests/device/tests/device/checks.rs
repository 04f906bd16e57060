//! On a device too, backward gives the plain run's gradients or an error.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::call_twice;
use tch_checkpoint::{Config, Policy, Shared, foreign_write};
use tch_checkpoint_simulated_device::{self as simulated, device, send, take_log};

use crate::support::*;

/// Adds to a float tensor's first element, as a kernel that libtorch does not see would.
fn add_through_pointer(tensor: &Tensor, amount: f32) {
    assert!(tensor.kind() == Kind::Float && tensor.numel() > 0);
    // SAFETY: the device's memory is the host's, and no copy to or from this tensor is queued.
    unsafe { *tensor.data_ptr().cast::<f32>() += amount };
}

struct Step {
    /// The input's gradient, or the first line of backward's error.
    gradient: Result<Vec<i32>, String>,
    held: usize,
    host_waits: usize,
}

/// A checkpointed step, and the plain run's gradient. `forward` gets an input and a bias.
fn step(forward: impl Fn(&Tensor, &Tensor) -> Tensor) -> (Step, Vec<i32>) {
    let run = || {
        simulated::reset();
        wait_for_empty_devices();
        tch::manual_seed(7);
        let x = send(&random([ROWS, WIDTH]), 0).set_requires_grad(true);
        let bias = send(&random([1, WIDTH]), 0);
        take_log();
        let loss = forward(&x, &bias).sum(Kind::Float);
        let held = device(0).usage().unwrap().current;
        let outcome = loss.f_backward();
        let host_waits = take_log().host_waits;
        let first_line = |error: tch::TchError| error.to_string().lines().next().unwrap().into();
        let gradient = outcome.map(|()| bits(&x.grad())).map_err(first_line);
        Step {
            gradient,
            held,
            host_waits,
        }
    };
    let (plain, step) = (Config::off().scope(run).unwrap(), run());
    assert!(
        step.held < plain.held,
        "held {}, and plain {}",
        step.held,
        plain.held
    );
    (step, plain.gradient.unwrap())
}

#[track_caller]
fn assert_same_or_refused((step, plain): (Step, Vec<i32>)) {
    match step.gradient {
        Ok(gradient) => assert!(gradient == plain, "the gradient differs silently"),
        Err(error) => assert!(error.contains("checkpoint at "), "{error}"),
    }
}

fn work(x: &Tensor) -> Tensor {
    (0..4).fold(x * 1.5, |x, _| x.sin())
}

#[test]
fn a_write_through_a_pointer_in_a_region() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    for _ in 0..3 {
        assert_same_or_refused(step(|x, _| {
            let guard = site.lone().begin();
            let hidden = work(x);
            add_through_pointer(&hidden, 1.0);
            guard.end(work(&hidden))
        }));
    }
}

#[test]
fn a_replay_that_differs_on_the_first_step_is_an_error() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    assert_same_or_refused(step(|x, bias| {
        let y = site.lone().begin().end(work(&(x + bias)));
        add_through_pointer(bias, 1.0);
        y
    }));
}

#[test]
fn later_steps_are_sampled_with_no_wait_on_the_host() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    let mut steps = (0..16).map(|number| {
        let (step, _) = step(|x, bias| {
            let y = (0..DEPTH).fold(x * 1.0, |x, _| site.lone().begin().end(work(&(x + bias))));
            add_through_pointer(bias, number as f32);
            y
        });
        step
    });
    assert!(steps.next().unwrap().gradient.is_ok());
    let error = steps.find_map(|step| {
        assert!(step.gradient.is_err() || step.host_waits == 0);
        step.gradient.err()
    });
    assert!(error.expect("no step noticed").contains("checkpoint at "));
}

#[test]
fn a_declared_write_is_held_with_no_wait_on_the_host() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    for number in 0..3 {
        let (step, plain) = step(|x, _| {
            let guard = site.lone().begin();
            let partial = work(x);
            add_through_pointer(&partial, number as f32);
            foreign_write(&[&partial]);
            guard.end(work(&partial))
        });
        assert!(step.gradient == Ok(plain), "step {number} differs");
        assert!(number == 0 || step.host_waits == 0);
    }
}

#[test]
fn an_input_is_updated_in_place_before_backward() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    for _ in 0..2 {
        let (step, plain) = step(|x, bias| {
            let mut hidden = x * 1.0;
            hidden += site.lone().begin().end(work(&(&hidden + bias)));
            let _ = bias.data().g_mul_scalar_(2.0);
            hidden
        });
        assert!(step.gradient == Ok(plain), "{:?}", step.gradient.err());
    }
}

#[test]
fn a_reentrant_layer_draws_on_a_device_that_none_of_its_inputs_is_on() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    for _ in 0..3 {
        assert_same_or_refused(step(|x, _| {
            call_twice(site.lone(), Shared::new(()), x * 1.0, |(), x| {
                work(&send(&send(&x, 1).dropout(0.5, true), 0))
            })
        }));
    }
}
