//! What C++ programs do on the CPU, and tch cannot.

use std::env;
use std::process::Command;

use tch::{Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, Mode, checkpoint, last_step, set_mode};
use tch_checkpoint_simulated_device::{
    install_foreign_engine, register_secret_writer, rrelu_in_training, secret_writer,
};

use crate::support::{ROWS, WIDTH, alone, bits, random};

/// The output, the gradient and the next random numbers, and the bytes held after forward.
fn step(region: &impl Fn(&Tensor) -> Tensor) -> ([Vec<i32>; 3], usize) {
    tch::manual_seed(7);
    let x = random([ROWS, WIDTH]).set_requires_grad(true);
    let meter = Meter::start(Device::Cpu);
    let output = checkpoint(|| region(&(0..8).fold(&x * 3.0, |x, _| x.sin())));
    let held = meter.held();
    output.square().sum(Kind::Float).backward();
    ([&output, &x.grad(), &random([1, 3])].map(bits), held)
}

#[track_caller]
fn assert_same(region: impl Fn(&Tensor) -> Tensor) {
    let (plain, plain_held) = Config::off().scope(|| step(&region)).unwrap();
    for mode in [Mode::On, Mode::Verify] {
        set_mode(mode);
        let (results, held) = step(&region);
        assert!(results == plain, "the results differ from the plain run's");
        assert!(held < plain_held, "held {held}, and plain {plain_held}");
        assert!(last_step().sites[0].replayed_operators > 0);
    }
}

#[test]
fn rrelu_in_training_may_end_a_region() {
    let _alone = alone();
    let slopes = rrelu_in_training(&-random([1, 2]).ones_like(), false);
    assert_ne!(slopes.double_value(&[0, 0]), slopes.double_value(&[0, 1]));
    assert_same(|x| rrelu_in_training(x, false));
    assert_same(|x| rrelu_in_training(x, true));
}

#[test]
fn a_custom_operator_may_come_late_and_write_in_secret() {
    let _alone = alone();
    assert_same(Tensor::cos);
    register_secret_writer().unwrap();
    assert_same(|x| {
        let made_here = x.detach() * 2.0;
        let from_outside = x.ones_like();
        let read_before = (x + &made_here + &from_outside).sin();
        let old = secret_writer(&made_here) + secret_writer(&from_outside);
        (read_before + old + made_here + from_outside).sin()
    });
}

#[test]
fn with_another_autograd_engine_regions_run_plain_and_warn_once() {
    const IS_CHILD: &str = "HAS_FOREIGN_ENGINE";
    if env::var_os(IS_CHILD).is_some() {
        install_foreign_engine();
        set_mode(Mode::Off);
        let plain = step(&Tensor::cos);
        set_mode(Mode::On);
        assert!(step(&Tensor::cos) == plain && step(&Tensor::cos) == plain);
        return;
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let [printed, warned] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(printed.contains("ok. 1 passed"), "{printed}");
    let warning = "nothing is checkpointed, because another autograd engine";
    assert_eq!(warned.matches(warning).count(), 1, "{warned}");
}
