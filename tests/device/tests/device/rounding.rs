//! Kernels that do not repeat themselves: rounding is a warning, and anything larger an error.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::{Site, call_twice};
use tch_checkpoint::{Config, Policy, Report, Shared, last_step};
use tch_checkpoint_simulated_device::{self as simulated, round_differently, send};

use crate::support::*;

/// A few units in the last place of fp32.
const LAST_BITS: f64 = 3e-7;

struct Step {
    /// The input's gradient, or backward's error.
    gradient: Result<Tensor, String>,
    host_waits: usize,
    report: Report,
}

/// Runs `loss` plain and checkpointed on the same input, which is on the CPU.
fn steps(loss: impl Fn(&Tensor) -> Tensor) -> (Tensor, Step) {
    let run = || {
        simulated::reset();
        wait_for_empty_devices();
        tch::manual_seed(7);
        let x = random([ROWS, WIDTH]).set_requires_grad(true);
        let outcome = loss(&x).f_backward();
        Step {
            gradient: outcome.map(|()| x.grad()).map_err(|it| it.to_string()),
            host_waits: simulated::take_log().host_waits,
            report: last_step(),
        }
    };
    let plain = Config::off().scope(run).unwrap();
    let mut ours = run();
    ours.host_waits -= plain.host_waits.min(ours.host_waits);
    (plain.gradient.unwrap(), ours)
}

impl Step {
    #[track_caller]
    fn assert_close(&self, plain: &Tensor, tolerance: f64) {
        let error = (self.gradient.as_ref().unwrap() - plain).norm() / plain.norm();
        assert!(error.double_value(&[]) <= tolerance, "off by {error}");
    }

    fn replays_of(&self, operator: &str) -> usize {
        let replayed = &self.report.sites[0].replayed_by_name;
        replayed.get(operator).copied().unwrap_or(0)
    }

    fn has_warned(&self) -> bool {
        let mut warnings = self.report.warnings.iter();
        warnings.any(|warning| warning.contains("last bits"))
    }
}

fn work(x: &Tensor) -> Tensor {
    (x * 1.5).sin().cos().sin()
}

/// The first step warns, and from then on the operator's results are held.
#[track_caller]
fn assert_found_on_the_first_step(operator: &str, layer: impl Fn(&Tensor) -> Tensor) {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    for number in 0..3 {
        let (plain, step) = steps(|x| {
            round_differently(&format!("aten::{operator}"), LAST_BITS);
            site.lone().begin().end(layer(x)).sum(None)
        });
        let is_first = number == 0;
        step.assert_close(&plain, if is_first { 1e-5 } else { 0.0 });
        assert_eq!(step.has_warned(), is_first);
        assert_eq!(step.replays_of(operator) > 0, is_first);
        assert!(step.replays_of("sin") > 0);
        assert!(is_first || step.host_waits == 0);
    }
}

#[test]
fn a_one_dimensional_cumprod() {
    assert_found_on_the_first_step("cumprod", |x| {
        let factors = work(&send(x, 0)).view(-1) * 1e-4 + 1.0;
        work(&factors.cumprod(0, None))
    });
}

#[test]
fn a_backward_kernel_in_a_gradient_penalty() {
    assert_found_on_the_first_step("softplus_backward", |x| {
        let x = send(x, 0);
        let score = work(&work(&x).softplus()).sum(None);
        work(&Tensor::run_backward(&[&score], &[&x], true, true)[0])
    });
}

#[test]
fn a_kernel_that_races_on_the_cpu_and_is_in_no_table() {
    assert_found_on_the_first_step("alias_copy", |x| work(&work(x).alias_copy()));
}

/// `exp` is off by up to `error`, in this type. The device's type is not the gradient's.
fn uneven_layer(site: Site, x: &Tensor, kind: Kind, error: f64) -> Tensor {
    round_differently("aten::exp", error);
    let x = send(&x.repeat([16, 1]).to_kind(kind), 0);
    let y = site.lone().begin().end(work(&work(&x).exp()));
    y.sum(Kind::Float)
}

/// As when cuDNN first lacks the workspace of its usual engine, thousands of steps into a run.
#[test]
fn rounding_that_begins_later_warns_once_and_the_next_step_finds_the_operator() {
    let last_places = [
        (Kind::Double, 1e-15),
        (Kind::Float, LAST_BITS),
        (Kind::Half, 1e-3),
        (Kind::BFloat16, 8e-3),
    ];
    let _alone = alone();
    for (kind, last_place) in last_places {
        let site = fresh_site(&Policy::new());
        let error = |number| if number < 2 { 0.0 } else { last_place };
        let all = Vec::from_iter((0..6).map(|number| {
            let (plain, step) = steps(|x| uneven_layer(site, x, kind, error(number)));
            let is_exact = !(2..4).contains(&number);
            step.assert_close(
                &plain,
                if is_exact {
                    0.0
                } else {
                    1e-6 + 8.0 * last_place
                },
            );
            step
        }));
        let numbers_of =
            |has: fn(&Step) -> bool| Vec::from_iter((0..6).filter(|it| has(&all[*it])));
        assert_eq!(numbers_of(Step::has_warned).len(), 1, "{kind:?}");
        assert_eq!(numbers_of(|step| step.host_waits > 0), [0, 3]);
        assert_eq!(numbers_of(|step| step.replays_of("exp") == 0), [4, 5]);
    }
}

#[test]
fn a_larger_difference_is_an_error_on_any_step() {
    let _alone = alone();
    for (kind, error) in [(Kind::Double, 1e-6), (Kind::Float, 1e-2), (Kind::Half, 0.3)] {
        let site = fresh_site(&Policy::new());
        let errors = [error, 0.0, 0.0, error, 0.0].map(|error| {
            let (_, step) = steps(|x| uneven_layer(site, x, kind, error));
            step.gradient.err()
        });
        assert!(errors[0].as_ref().unwrap().contains("gave another result"));
        assert_eq!(errors[1..3], [None, None]);
        assert_eq!(errors[3..].iter().flatten().count(), 1, "{kind:?}");
    }
}

/// Until a full check has shown that it can be the kernel's doing, the CPU gets no tolerance.
#[test]
fn on_the_cpu_a_write_to_one_last_bit_is_an_error() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    for number in 0..3 {
        let bias = Tensor::ones([ROWS, WIDTH], (Kind::Float, tch::Device::Cpu));
        let (_, step) = steps(|x| {
            let y = site.lone().begin().end(work(&(x * &(&bias + 0.0))));
            if number != 1 {
                // SAFETY: the tensor has a first element of this size, and nothing is using it.
                unsafe { *bias.data_ptr().cast::<u32>() ^= 1 };
            }
            y.sum(None)
        });
        assert_eq!(step.gradient.is_err(), number != 1);
    }
}

#[test]
fn a_raw_write_of_the_size_of_rounding_is_found_by_the_next_step() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    for number in 0..4 {
        let (plain, step) = steps(|x| {
            let x = send(x, 0);
            let guard = site.lone().begin();
            let hidden = work(&x);
            add_through_pointer(&hidden, if number > 0 { 1e-5 } else { 0.0 });
            guard.end(work(&hidden)).sum(None)
        });
        step.assert_close(&plain, if number == 1 { 1e-5 } else { 0.0 });
        let mut warnings = step.report.warnings.iter();
        assert_eq!(warnings.any(|it| it.contains("foreign_write")), number == 2);
    }
}

/// As a mixture of experts does on CUDA, where it adds its experts' results with atomics.
#[test]
fn a_reentrant_layer_may_round_differently_and_no_more() {
    let _alone = alone();
    let site = fresh_site(&Policy::new());
    let step_with = |error| {
        steps(|x| {
            round_differently("aten::exp", error);
            let (state, x) = (Shared::new(()), send(&x.repeat([16, 1]), 0));
            call_twice(site.lone(), state, x, |(), x| work(&work(&x).exp())).sum(None)
        })
    };
    let mut warnings = 0;
    for _ in 0..4 {
        let (plain, step) = step_with(LAST_BITS);
        step.assert_close(&plain, 1e-5);
        warnings += usize::from(step.has_warned());
    }
    assert_eq!(warnings, 1);

    let later = [0.0, 0.0, 1e-2, 0.0].map(|error| step_with(error).1);
    assert_eq!(later[1].host_waits, 0);
    let errors = Vec::from_iter(later.iter().filter_map(|step| step.gradient.as_ref().err()));
    assert!(matches!(errors[..], [only] if only.contains("other outputs")));
}
