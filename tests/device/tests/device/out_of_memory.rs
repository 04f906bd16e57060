//! Each allocation of a training step fails in turn, on a device that has real values.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tch::nn::{AdamW, OptimizerConfig, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Config, Peak, Policy};
use tch_checkpoint_simulated_device::{self as simulated, fail_allocation, send, take_log};

use crate::support::*;

const LAYERS: usize = 2;
const SIDE: i64 = 8;

/// The trained weights, the running statistics and the next random numbers.
type Trained = Vec<Vec<i32>>;

/// Trains for two steps, in which the allocation with this number fails. Zero is none.
fn train(site: Site, has_norms: bool, failing: usize) -> Trained {
    simulated::reset();
    tch::manual_seed(7);
    let variables = VarStore::new(Device::Cpu);
    let weight = |index: usize| {
        variables
            .root()
            .add(&index.to_string(), send(&random([SIDE, SIDE]), 0), true)
    };
    let weights = Vec::from_iter((0..LAYERS).map(weight));
    let [mean, variance] = [0.0, 1.0].map(|value| {
        send(
            &(Tensor::zeros([SIDE], (Kind::Float, Device::Cpu)) + value),
            0,
        )
    });
    let input = send(&random([2 * SIDE, SIDE]), 0);
    let mut optimizer = AdamW::default().build(&variables, 0.01).unwrap();
    take_log();
    fail_allocation(failing);
    for _ in 0..2 {
        let mut hidden = input.shallow_clone();
        for (turn, weight) in site.layers(&weights) {
            let guard = turn.begin();
            // The layer draws in two ways, and the batch norm writes its statistics.
            let mut result = layer(&hidden, weight);
            if has_norms {
                let (mean, variance) = (Some(&mean), Some(&variance));
                result = result.batch_norm(None, None, mean, variance, true, 0.1, 1e-5, false);
            }
            hidden = guard.end(result.relu_());
        }
        let loss = (hidden.dropout(0.1, true) * &input).sum(Kind::Float);
        optimizer.backward_step(&loss);
    }
    fail_allocation(0);
    let next = input.randn_like();
    Vec::from_iter(weights.iter().chain([&mean, &variance, &next]).map(bits))
}

/// Checks that each failure leads to the plain run's results or to an error, and counts the errors.
fn fail_each_allocation(has_norms: bool) -> usize {
    let _alone = alone();
    let unused = fresh_site(&Policy::new());
    let plain = Config::off().scope(|| train(unused, has_norms, 0)).unwrap();
    let policy = Policy::new().peak(Peak::Auto);
    let under_auto = |failing| train(fresh_site(&policy), has_norms, failing);
    assert!(under_auto(0) == plain);
    let allocations = take_log().allocations;

    let mut errors = 0;
    for failing in 1..=allocations {
        match catch_unwind(AssertUnwindSafe(|| under_auto(failing))) {
            Ok(trained) => assert!(trained == plain, "allocation {failing} changed the result"),
            Err(panic) => {
                let message = panic.downcast::<String>().unwrap();
                assert!(message.contains("out of memory"), "{message}");
                errors += 1;
            }
        }
    }
    println!("{errors} of {allocations} failed allocations ended in an error");
    assert!(allocations > 100);
    errors
}

#[test]
fn the_trained_weights_are_identical_whichever_allocation_fails() {
    assert_eq!(fail_each_allocation(false), 0);
}

#[test]
fn an_operator_that_writes_gives_an_error_and_never_writes_twice() {
    assert!(fail_each_allocation(true) > 0);
}
