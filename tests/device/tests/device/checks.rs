//! On a device too, backward gives the plain run's gradients or an error.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::{Site, call_twice};
use tch_checkpoint::{Config, Policy, Shared, foreign_write};
use tch_checkpoint_simulated_device::{self as simulated, device, send, take_log};

use crate::support::*;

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

/// Trains with a write that begins on the third step. That step or the next must fail, and the host
/// must not wait to find out. `forward` gets the site, an input, and whether to write.
#[track_caller]
fn assert_caught_within_a_step(forward: impl Fn(Site, &Tensor, bool) -> Tensor) {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    let mut errors = Vec::new();
    for number in 0..5 {
        let (step, plain) = step(|x, _| forward(site, x, number >= 2));
        assert!(!(1..=2).contains(&number) || step.host_waits == 0);
        match step.gradient {
            Ok(gradient) => assert!(gradient == plain || number == 2, "step {number} differs"),
            Err(error) => errors.push((number, error)),
        }
    }
    assert!(
        matches!(&errors[..], [(2 | 3, error)] if error.contains("raw pointer")),
        "{errors:?}"
    );
}

#[test]
fn a_late_write_in_any_one_region_is_caught() {
    for written in [0, 3, DEPTH - 1] {
        assert_caught_within_a_step(|site, x, is_late| {
            (0..DEPTH).fold(x * 1.0, |x, layer| {
                let guard = site.lone().begin();
                let hidden = work(&x);
                add_through_pointer(&hidden, f32::from(is_late && layer == written));
                guard.end(work(&hidden))
            })
        });
    }
}

#[test]
fn late_swapped_rows_are_caught() {
    for copies in [1, 16] {
        assert_caught_within_a_step(|site, x, is_late| {
            let guard = site.lone().begin();
            let hidden = work(&x.repeat([copies, 1]));
            if is_late {
                let first = hidden.data_ptr().cast::<[f32; WIDTH as usize]>();
                // SAFETY: the tensor has these rows, and no copy to or from it is queued.
                unsafe { first.swap(first.add(251)) };
            }
            guard.end(work(&hidden))
        });
    }
}

/// The element is negative before and after the write, so nothing after the ReLU changes.
#[test]
fn a_late_write_that_a_relu_absorbs_is_caught() {
    assert_caught_within_a_step(|site, x, is_late| {
        let guard = site.lone().begin();
        let hidden = work(x).cos() - 5.0;
        add_through_pointer(&hidden, f32::from(is_late));
        guard.end(work(&(&hidden * 2.0).relu()) + hidden.sin())
    });
}

/// The region's last saved value is its result, which the model keeps, so that is never replayed.
#[test]
fn a_late_write_before_a_result_that_stays_alive_is_caught() {
    assert_caught_within_a_step(|site, x, is_late| {
        let guard = site.lone().begin();
        let hidden = work(x);
        add_through_pointer(&hidden, f32::from(is_late));
        guard.end(work(&hidden).exp()).sin()
    });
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
