//! The optimiser's state moves to the host when the device is too small for it, with real values.

use std::thread;

use tch::nn::{Adam, AdamW, Optimizer, OptimizerConfig, RmsProp, Sgd, VarStore};
use tch::{Device, Kind, TchError, Tensor};
use tch_checkpoint::{Config, Offload, Peak, Policy};
use tch_checkpoint_simulated_device::{
    self as simulated, Wait, device, ignore, send, set_capacity, take_log,
};

use crate::support::*;

const LAYERS: usize = 16;
const SIDE: i64 = 96;
const WEIGHT_BYTES: usize = (SIDE * SIDE * 4) as usize;
const STEPS: usize = 10;
/// The weights and their gradients fit into this, with room for a step but for only half a state tensor
/// for each weight.
const SMALL_DEVICE: usize = (2 * LAYERS + LAYERS / 2 + 4) * WEIGHT_BYTES;

type Build = fn(&VarStore) -> Optimizer;

const ADAM: Build = |variables| Adam::default().build(variables, 0.01).unwrap();
const ADAM_W: Build = |variables| AdamW::default().build(variables, 0.01).unwrap();
const AMS_GRAD: Build = |variables| {
    let config = Adam::default().amsgrad(true);
    config.build(variables, 0.01).unwrap()
};
const MOMENTUM: Build = |variables| {
    let config = Sgd {
        momentum: 0.9,
        ..Sgd::default()
    };
    config.build(variables, 0.001).unwrap()
};
const RMS_PROP: Build = |variables| RmsProp::default().build(variables, 0.001).unwrap();

struct Trained {
    weights: Vec<Vec<i32>>,
    peak: usize,
    races: usize,
}

fn moving() -> Policy {
    Policy::new().peak(Peak::Auto).offload(Offload::Host)
}

fn new_weights(variables: &VarStore) -> Vec<Tensor> {
    simulated::reset();
    wait_for_empty_devices();
    tch::manual_seed(7);
    let weight = |index: usize| {
        let values = send(&(random([SIDE, SIDE]) * 0.3), 0);
        variables.root().add(&index.to_string(), values, true)
    };
    Vec::from_iter((0..LAYERS).map(weight))
}

fn loss_of(policy: &Policy) -> impl Fn(&[Tensor]) -> Tensor + use<> {
    let site = fresh_site(policy);
    move |weights| {
        let mut hidden = send(&random([8, SIDE]), 0);
        for (turn, weight) in site.layers(weights) {
            hidden = turn.begin().end(layer(&hidden, weight));
        }
        (&hidden * &hidden).mean(Kind::Float)
    }
}

/// Each step adds up two batches, and clips the gradients. `prepare` runs before the first.
fn train(build: Build, prepare: impl FnOnce()) -> Trained {
    let variables = VarStore::new(Device::Cpu);
    let weights = new_weights(&variables);
    let mut optimizer = build(&variables);
    let loss = loss_of(&moving());
    device(0).reset_peak().unwrap();
    take_log();
    prepare();
    for _ in 0..STEPS {
        optimizer.zero_grad();
        for _ in 0..2 {
            loss(&weights).backward();
        }
        optimizer.clip_grad_norm(0.5);
        optimizer.step();
    }
    Trained {
        peak: device(0).usage().unwrap().peak,
        weights: Vec::from_iter(weights.iter().map(bits)),
        races: take_log().races,
    }
}

fn train_plain(build: Build) -> Trained {
    Config::off().scope(|| train(build, || ())).unwrap()
}

#[test]
fn each_optimiser_trains_the_plain_weights_with_its_state_moved() {
    let _alone = alone();
    for build in [ADAM, ADAM_W, AMS_GRAD, MOMENTUM, RMS_PROP] {
        let plain = train_plain(build);
        let is_number = |bits: &i32| f32::from_bits(bits.cast_unsigned()).is_finite();
        assert!(plain.weights.iter().flatten().all(is_number));
        let moved = train(build, || set_capacity(SMALL_DEVICE));
        assert!(moved.weights == plain.weights);
        assert_eq!(moved.races, 0);
        // The weights, their gradients and one state tensor for each would not have fitted.
        assert!(moved.peak < 3 * LAYERS * WEIGHT_BYTES && plain.peak > SMALL_DEVICE);
    }
}

#[test]
fn removing_a_wait_corrupts_the_weights() {
    let _alone = alone();
    let plain = train_plain(ADAM_W);
    for wait in [Wait::BySideStream, Wait::ByComputingStream] {
        let prepare = || {
            set_capacity(SMALL_DEVICE);
            ignore(wait);
        };
        let run = tch_checkpoint::__private::without_routine_checks(|| train(ADAM_W, prepare));
        assert!(run.weights != plain.weights, "{wait:?} made no difference");
    }
}

/// Trains with a momentum that is written by hand, so that the test can reach its state.
fn train_by_hand(prepare: impl FnOnce()) -> Vec<Tensor> {
    let variables = VarStore::new(Device::Cpu);
    let mut weights = new_weights(&variables);
    let loss = loss_of(&moving());
    prepare();
    let mut velocities = Vec::new();
    for _ in 0..3 {
        loss(&weights).backward();
        let _no_grad = tch::no_grad_guard();
        for (index, weight) in weights.iter_mut().enumerate() {
            if velocities.len() == index {
                velocities.push(weight.zeros_like());
            }
            // Each step makes a new tensor, where libtorch's optimisers write in place.
            velocities[index] = &velocities[index] * 0.9 + weight.grad();
            *weight -= &velocities[index] * 0.001;
            weight.zero_grad();
        }
    }
    velocities
}

#[test]
fn moved_state_gives_its_right_bytes_or_a_clear_error_to_other_code() {
    let _alone = alone();
    let plain = Config::off().scope(|| train_by_hand(|| ())).unwrap();
    let expected = Vec::from_iter(plain.into_iter().map(|velocity| bits(&velocity)));
    let velocities = train_by_hand(|| set_capacity(SMALL_DEVICE));

    let mut refusals = 0;
    for (velocity, expected) in velocities.iter().zip(&expected) {
        let shared = velocity.shallow_clone();
        let on_other_thread = thread::spawn(move || shared.f_to_device(Device::Cpu));
        match on_other_thread.join().unwrap() {
            Ok(copy) => assert!(bits(&copy) == *expected),
            Err(of_copy) => {
                for error in [of_copy, saves(velocity, expected).unwrap_err()] {
                    let message = error.to_string();
                    assert!(message.contains("has moved this tensor"), "{message}");
                }
                refusals += 1;
            }
        }
    }
    assert!(refusals > 0);

    // This is what the error says to do.
    for (velocity, expected) in velocities.iter().zip(&expected) {
        assert!(saves(&velocity.to_device(Device::Cpu), expected).unwrap());
    }
}

/// Whether the file that a tensor is saved to has these values.
fn saves(tensor: &Tensor, expected: &[i32]) -> Result<bool, TchError> {
    let mut file = Vec::new();
    tensor.save_to_stream(&mut file)?;
    let bytes = Vec::from_iter(expected.iter().flat_map(|bits| bits.to_ne_bytes()));
    Ok(file.windows(bytes.len()).any(|window| window == bytes))
}
