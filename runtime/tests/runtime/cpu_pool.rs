//! The CPU's pool serves training steps, and leaves the rest of the program as it was.
//!
//! These tests read or limit the whole process, so each runs in one of its own.

#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Peak, Policy, checkpoint, checkpoint_with};
use tch_checkpoint_bridge::{self as bridge, Storage, pooled_cpu_bytes};

use crate::process::{KIB, MIB, in_own_process, limit_addresses, status};
use crate::support::{FLOAT, input, work};

/// A forward pass with one region, at the end of which `inside` runs. Returns the loss.
fn forward_with(inside: impl FnOnce()) -> Tensor {
    let x = input();
    let output = checkpoint(|| {
        let output = work(&x);
        inside();
        output
    });
    output.sum(None)
}

fn one_step() {
    forward_with(|| ()).backward();
}

fn untouched(bytes: usize) -> Tensor {
    Tensor::empty([bytes as i64], (Kind::Uint8, Device::Cpu))
}

/// The bytes that `program` leaves resident, with what it returns still alive.
fn left_resident<T>(program: impl FnOnce() -> T) -> usize {
    one_step();
    let before = status("VmRSS:");
    let _alive = program();
    status("VmRSS:").saturating_sub(before)
}

fn make_and_drop_800_mib() {
    let tensors = (0..200).map(|_| untouched(4 * MIB).fill_(1));
    drop(Vec::from_iter(tensors));
}

#[test]
fn tensors_that_are_dropped_after_a_step_are_given_back() {
    in_own_process(|| assert!(left_resident(make_and_drop_800_mib) < 64 * MIB));
}

#[test]
fn so_are_those_after_a_forward_whose_backward_never_comes() {
    in_own_process(|| {
        let resident = left_resident(|| {
            let loss = forward_with(|| ());
            make_and_drop_800_mib();
            loss
        });
        assert!(resident < 64 * MIB, "{resident}");
    });
}

#[test]
fn a_step_keeps_what_it_frees_only_until_it_ends() {
    let endings: [fn(Tensor) -> Option<Tensor>; 2] = [
        // Backward ends it, although the graph stays.
        |loss| {
            let extra = Tensor::from(1_f32).set_requires_grad(true);
            Tensor::run_backward(&[&loss * &extra], &[&extra], true, false);
            Some(loss)
        },
        // So does dropping the graph.
        |_| None,
    ];
    in_own_process(|| {
        for end in endings {
            let resident = left_resident(|| {
                let loss = forward_with(|| drop(untouched(200 * MIB).fill_(1)));
                assert!(pooled_cpu_bytes() >= 200 * MIB);
                end(loss)
            });
            assert!(resident < 64 * MIB, "{resident}");
        }
    });
}

fn normalise_images_of_varying_sizes() {
    for index in 0..20 {
        let image = Tensor::ones([3, 200 + 37 * index % 200, 300], FLOAT);
        drop((image - 0.45) / 0.22);
    }
}

#[test]
fn data_loading_and_inference_never_reach_the_pool() {
    in_own_process(|| {
        one_step();
        normalise_images_of_varying_sizes();
        assert_eq!(pooled_cpu_bytes(), 0, "after a step");

        tch::no_grad(|| checkpoint(normalise_images_of_varying_sizes));
        assert_eq!(pooled_cpu_bytes(), 0, "in inference");

        checkpoint(normalise_images_of_varying_sizes);
        assert_eq!(pooled_cpu_bytes(), 0, "where nothing needs a gradient");

        let load = || thread::spawn(normalise_images_of_varying_sizes).join();
        let loss = forward_with(|| load().unwrap());
        assert_eq!(pooled_cpu_bytes(), 0, "on another thread during a step");
        loss.backward();
    });
}

#[test]
fn a_step_uses_the_same_pages_for_tensors_of_any_size() {
    in_own_process(|| {
        forward_with(|| {
            let first = untouched(8 * MIB).data_ptr();
            for bytes in [MIB, 7 * MIB, 100 * KIB, 3 * MIB] {
                assert_eq!(untouched(bytes).data_ptr(), first);
            }
        })
        .backward();
    });
}

#[test]
fn a_step_uses_a_small_block_again_for_a_tensor_of_its_size() {
    in_own_process(|| {
        forward_with(|| {
            let first = untouched(3 * KIB).data_ptr();
            let other_size = untouched(2 * KIB);
            assert_ne!(other_size.data_ptr(), first);
            assert_eq!(untouched(3 * KIB).data_ptr(), first);
            assert_eq!(first.addr() % 64, 0);
        })
        .backward();
    });
}

/// The other tests start the meter, after which every allocation is counted.
#[test]
fn without_a_meter_allocations_are_counted_during_a_step_and_not_after_it() {
    in_own_process(|| {
        let counted_bytes = || {
            let in_use = || bridge::Device::CPU.usage().unwrap().current;
            let before = in_use();
            let _tensor = thread::spawn(|| untouched(MIB)).join().unwrap();
            in_use() - before
        };
        let loss = forward_with(|| assert_eq!(counted_bytes(), MIB));
        assert_eq!(counted_bytes(), MIB);
        loss.backward();
        assert_eq!(counted_bytes(), 0);
    });
}

#[test]
fn under_a_limit_on_addresses_what_was_dropped_makes_room() {
    let one_after_another = || {
        for mebibytes in [400, 360, 440] {
            drop(untouched(mebibytes * MIB));
        }
    };
    in_own_process(|| {
        // A thread's first use of `malloc` reserves addresses, so the loader starts before the limit.
        let (start, started) = std::sync::mpsc::sync_channel(0);
        let loader = thread::spawn(move || {
            drop(untouched(KIB));
            started.iter().skip(1).for_each(|()| one_after_another());
        });
        start.send(()).unwrap();
        one_step();
        limit_addresses(600 * MIB);

        one_after_another();
        forward_with(one_after_another).backward();
        let loss = forward_with(one_after_another);
        start.send(()).unwrap();
        drop(start);
        loader.join().unwrap();
        loss.backward();
        // What cannot fit is still an error.
        assert!(Tensor::f_empty([200 * MIB as i64], FLOAT).is_err());
    });
}

#[test]
fn many_live_tensors_take_few_mappings() {
    let mappings = || {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .lines()
            .count()
    };
    // The region would read a tensor to check it, which takes a minute for so many.
    let unseen = |_| Storage::allocate(Device::Cpu.into(), 100 * KIB).unwrap();
    // Every third goes again, and leaves a hole between two that stay.
    let with_holes = || {
        let mut tensors = Vec::from_iter((0..225_000).map(unseen));
        let mut number = 0;
        tensors.retain(|_| {
            number += 1;
            number % 3 != 0
        });
        tensors
    };
    in_own_process(|| {
        one_step();
        let before = mappings();
        let mut tensors = Vec::new();
        forward_with(|| tensors = with_holes()).backward();
        // Whatever keeps the holes for reuse has to give them up for this.
        drop(untouched(6 << 30));
        assert_eq!(tensors.len(), 150_000);
        assert!(mappings() < before + 100, "{} from {before}", mappings());
    });
}

/// Whether a forked child can make a tensor.
fn child_allocates() -> bool {
    // SAFETY: the child only makes a tensor and exits, and the alarm ends it if it hangs.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(20);
            drop(untouched(MIB));
            libc::_exit(0);
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status == 0
    }
}

#[test]
fn a_child_that_is_forked_while_another_thread_trains_can_allocate() {
    in_own_process(|| {
        one_step();
        drop(untouched(MIB));
        let is_done = AtomicBool::new(false);
        let train = || {
            // Under a `peak`, each allocation takes the locks of eviction too.
            let policy = Policy::new().peak(Peak::Bytes(MIB as u64));
            while !is_done.load(Ordering::Relaxed) {
                let output = checkpoint_with(&policy, || work(&input()));
                for number in 0..200 {
                    drop(untouched((64 * KIB) << (number % 12)));
                }
                output.sum(None).backward();
            }
        };
        let all_allocate = thread::scope(|scope| {
            scope.spawn(train);
            let all_allocate = (0..100).all(|_| child_allocates());
            is_done.store(true, Ordering::Relaxed);
            all_allocate
        });
        assert!(all_allocate, "a child hung");
    });
}
