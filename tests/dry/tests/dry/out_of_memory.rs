//! Running out of memory is an error, after which a smaller batch trains as if nothing had happened.

use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tch::{Kind, Tensor};
use tch_checkpoint::Offload;
use tch_checkpoint_cuda_check::{CASES, Scheme};
use tch_checkpoint_dry_cuda::{set_capacity, take_log};

use crate::stack::{Memory, Stack, Step, beyond};
use crate::support::{GIB, GPU, MIB, SEED, on_dry_cuda};

const OUT_OF_MEMORY: &str = "CUDA out of memory";
const SMALL: i64 = 4;
const LARGE: i64 = 4096;
/// The bytes of a large batch's hidden state.
const STATE: usize = 128 * MIB;

#[test]
fn in_forward() {
    on_dry_cuda(|| {
        for_each_scheme(|stack, scheme, large, small| {
            let ballast = leave_room(large.memory.held.max(STATE));
            let failure = catch_unwind(AssertUnwindSafe(|| stack.loss(scheme, LARGE)));
            let message = failure
                .expect_err("it fitted")
                .downcast::<String>()
                .unwrap();
            assert!(message.contains(OUT_OF_MEMORY), "{message}");
            drop(ballast);
            check_recovery(stack, scheme, small);
        });
    });
}

#[test]
fn in_replay() {
    on_dry_cuda(|| {
        for_each_scheme(|stack, scheme, large, small| {
            // Backward begins with the last layer's replay. With no room its first kernel fails,
            // and with some a later one.
            for room in [0, 2 * STATE] {
                tch::manual_seed(SEED);
                let loss = stack.loss(scheme, LARGE);
                let ballast = leave_room(room);
                match loss.f_backward().map_err(|error| error.to_string()) {
                    Ok(()) => assert!(room > 0, "it fitted"),
                    Err(message) => assert!(message.contains(OUT_OF_MEMORY), "{message}"),
                }
                drop((loss, ballast));
                assert_eq!(
                    stack.generators(),
                    large.generators,
                    "a generator has moved"
                );
                check_recovery(stack, scheme, small);
            }
        });
    });
}

/// Gives `test` a large and a small step from before any failure.
fn for_each_scheme(test: impl Fn(&Stack, &Scheme, &Step, &Step)) {
    for case in &CASES {
        let stack = Stack::new(case, &[GPU]);
        // cuDNN may search for its algorithms in the first step of each size.
        stack.train(&Scheme::every_layer(), SMALL).next();
        for (name, scheme) in stack.schemes(LARGE) {
            // A large batch would write gigabytes.
            if scheme.offload() != Some(Offload::Disk) {
                println!("{}, {name}", case.name);
                let large = usual_step(&stack, &scheme, LARGE);
                test(&stack, &scheme, &large, &usual_step(&stack, &scheme, SMALL));
            }
        }
    }
}

/// The step after the next, from the seed. A site's first step is checked in full, and a budget
/// begins a step with the plan of the one before.
fn usual_step(stack: &Stack, scheme: &Scheme, batch: i64) -> Step {
    stack.train(scheme, batch).next();
    stack.train(scheme, batch).next().unwrap()
}

/// Returns the tensors that fill what libtorch has cached.
fn leave_room(bytes: usize) -> Vec<Tensor> {
    set_capacity(0);
    let piece = || Tensor::f_empty([STATE as i64 / 4], (Kind::Uint8, GPU)).ok();
    let ballast = iter::from_fn(piece).collect();
    set_capacity(take_log().reserved[0] + bytes);
    ballast
}

fn check_recovery(stack: &Stack, scheme: &Scheme, before: &Step) {
    set_capacity(80 * GIB);
    let after = usual_step(stack, scheme, SMALL);
    // A failed pass leaves a scalar or two in libtorch's queues, until some time in the next.
    let later = usual_step(stack, scheme, SMALL);
    let in_all = |memory: &Memory| [memory.start + memory.peak, memory.left];
    assert_eq!(
        in_all(&later.memory),
        in_all(&before.memory),
        "the failure has left memory behind"
    );
    assert_eq!(after.generators, before.generators);
    assert_eq!(
        beyond(&after.backward.kernels, &before.backward.kernels),
        []
    );
    assert_eq!(after.backward.launches, before.backward.launches);
}
