//! Each case under each scheme, against its plain run.

use tch::{Cuda, Device, Kind, Tensor};
use tch_checkpoint::{Offload, checkpoint};
use tch_checkpoint_cuda_check::{CASES, Case, Scheme};
use tch_checkpoint_dry_cuda::{Kernel, set_capacity, set_convolution_workspace, take_log};

use crate::checksum::remove_checksums;
use crate::pinning::idle_until_unpinned;
use crate::stack::{DEPTH, Stack, Step, beyond};
use crate::stream::Stream;
use crate::support::{GIB, GPU, leaf, on_dry_cuda};

const BATCH: i64 = 8;
/// In these a site compares all of its replay with forward, and libtorch fills its caches.
const FIRST_STEPS: usize = 2;
const MOST_STEPS: usize = FIRST_STEPS + 2;

#[test]
fn on_one_device() {
    on_dry_cuda(|| {
        for case in &CASES {
            check(case, &[GPU]);
        }
    });
}

#[test]
fn on_two_devices() {
    on_dry_cuda(|| {
        for case in &CASES {
            let kernels = check(case, &[GPU, Device::Cuda(1)]).forward.kernels;
            assert!(kernels.iter().any(|kernel| kernel.stream.device == 1));
        }
    });
}

#[test]
fn on_a_stream_of_its_own() {
    on_dry_cuda(|| {
        Stream::new().enter();
        for case in &CASES {
            let kernels = check(case, &[GPU]).forward.kernels;
            assert!(kernels.iter().all(|kernel| kernel.stream.id != 0));
        }
    });
}

/// Autograd gives a node its own stream, which here is not that of the operators that it needs.
#[test]
fn a_region_that_changes_its_stream_replays_on_each_kernels_own() {
    on_dry_cuda(|| {
        let (input, side) = (leaf(&[1 << 16], Kind::Float), Stream::new());
        let loss = checkpoint(|| {
            side.enter();
            let early = input.erf().sigmoid() * 2.0;
            side.default_beside().enter();
            early.sin().sum(None)
        });
        let launched = || {
            let kernels = take_log().kernels.into_iter();
            kernels
                .filter(|kernel| kernel.name.contains("erf_kernel"))
                .collect::<Vec<_>>()
        };
        let forward = launched();
        loss.backward();
        assert!(matches!(&forward[..], [kernel] if kernel.stream.id != 0));
        assert_eq!(launched(), forward);
    });
}

/// libtorch remembers the fastest algorithm for each thread, and two searches may disagree.
#[test]
fn replay_does_not_search_for_a_convolutions_algorithm_again() {
    on_dry_cuda(|| {
        Cuda::cudnn_set_benchmark(true);
        let (image, filter) = (
            leaf(&[4, 8, 16, 16], Kind::Float),
            leaf(&[8, 8, 3, 3], Kind::Float),
        );
        let loss = checkpoint(|| image.conv2d(&filter, None::<Tensor>, 1, 1, 1, 1).sin()).sum(None);
        let convolutions = || {
            let kernels = take_log().kernels;
            kernels
                .iter()
                .filter(|kernel| kernel.name == "cuDNN convolution")
                .count()
        };
        assert!(convolutions() > 1, "forward did not search");
        loss.backward();
        assert_eq!(convolutions(), 1);
    });
}

/// Dry CUDA has no values. The simulated device shows what follows when two engines round apart.
#[test]
fn replay_that_lacks_a_workspace_takes_another_engine_and_is_compared() {
    on_dry_cuda(|| {
        set_capacity(3 * GIB / 2);
        set_convolution_workspace(GIB);
        let (image, filter) = (
            leaf(&[4, 8, 16, 16], Kind::Float),
            leaf(&[8, 8, 3, 3], Kind::Float),
        );
        let launched = || {
            let mut log = take_log();
            let fingerprints = remove_checksums(&mut log);
            let names = log.kernels.into_iter().map(|kernel| kernel.name);
            let is_forward = |name: &String| name.contains("cuDNN") && !name.contains("gradient");
            (Vec::from_iter(names.filter(is_forward)), fingerprints)
        };
        let convolve = || image.conv2d(&filter, None::<Tensor>, 1, 1, 1, 1).sin();
        let loss = || checkpoint(convolve).sum(None);
        loss().backward();
        take_log();

        let loss = loss();
        let forward = launched();
        assert_eq!(
            forward,
            (vec!["cuDNN convolution, with a workspace".into()], 1)
        );
        let _fills_the_card = Tensor::empty([GIB as i64], (Kind::Uint8, GPU));
        loss.backward();
        assert_eq!(launched(), (vec!["cuDNN convolution".into()], 1));
    });
}

/// Returns a plain step.
fn check(case: &'static Case, devices: &'static [Device]) -> Step {
    let stack = Stack::new(case, devices);
    let mut plain: Vec<_> = stack
        .train(&Scheme::Plain, BATCH)
        .take(MOST_STEPS)
        .collect();
    let mut schemes = stack.schemes(BATCH);
    let every_layer = stack.train(&Scheme::every_layer(), BATCH).next().unwrap();
    // Each device has a bound of its own.
    let peak = |step: &Step| step.memory.peak / devices.len();
    schemes.push(Scheme::peak_halfway(
        peak(&plain[FIRST_STEPS]),
        peak(&every_layer),
    ));
    for (name, scheme) in schemes {
        println!("{}, {name}", case.name);
        let steps = plain.iter().zip(stack.train(&scheme, BATCH));
        let mut steps = steps
            .inspect(|(plain, step)| {
                assert_eq!(step.generators, plain.generators, "a generator has moved");
                check_draws(step, plain);
            })
            .skip(FIRST_STEPS)
            .map(|(plain, step)| {
                check_kernels(case, &scheme, &step, plain);
                check_waits(&scheme, &step, plain);
                check_saving(&step, plain);
                step
            });
        let (step, next) = (steps.next().unwrap(), steps.next().unwrap());
        assert_eq!(step.memory.left, next.memory.left, "memory grows");
        check_flat(&scheme, &step, &next);
        if scheme.offload().is_some() {
            // The one wait that unpinning takes would else fall into a step of a later scheme.
            idle_until_unpinned();
        }
    }
    plain.remove(0)
}

/// This holds from the first step after a seed, in which cuDNN draws a seed of its own.
fn check_draws(step: &Step, plain: &Step) {
    let replayed = beyond(&step.backward.kernels, &plain.backward.kernels);
    for kernel in replayed.iter().filter(|kernel| kernel.offset.is_some()) {
        let is_forwards = step.forward.kernels.contains(kernel);
        assert!(is_forwards, "forward drew other numbers than {kernel:?}");
    }
}

fn check_saving(step: &Step, plain: &Step) {
    let (memory, plain) = (&step.memory, &plain.memory);
    let falls = memory.held < plain.held && memory.peak < plain.peak;
    assert!(falls, "memory does not fall: {memory:?} against {plain:?}");
}

/// Kernels are equal if they have the same name, grid, stream, seed and offset.
fn check_kernels(case: &Case, scheme: &Scheme, step: &Step, plain: &Step) {
    let (forward, backward) = (&step.forward.kernels, &step.backward.kernels);
    assert!(
        *forward == plain.forward.kernels,
        "forward differs: {:#?}",
        beyond(forward, &plain.forward.kernels)
    );
    assert_eq!(
        beyond(&plain.backward.kernels, backward),
        [],
        "backward lacks these"
    );

    let replayed = beyond(backward, &plain.backward.kernels);
    let replays = match scheme {
        Scheme::Replay(policy) if policy.peak.is_some() => 4,
        Scheme::Replay(policy) if policy.group.is_some() => 2,
        _ => 1,
    };
    let strangers = (0..replays).fold(replayed.clone(), |left, _| beyond(&left, forward));
    assert_eq!(strangers, [], "forward did not launch these");
    assert_eq!(replayed.is_empty(), scheme.is_swap());
    if *scheme == Scheme::every_layer() {
        assert!(step.checksums >= DEPTH, "not every layer was compared");
        let own = replayed
            .iter()
            .filter(|kernel| kernel.name.contains(case.cuda_kernel));
        assert!(
            own.count() >= DEPTH,
            "not every {} was replayed",
            case.cuda_kernel
        );
        let draws = |kernels: &[Kernel]| {
            kernels
                .iter()
                .filter(|kernel| kernel.offset.is_some())
                .count()
        };
        // The input is drawn outside the layers.
        assert!(
            draws(forward) == 1 || draws(&replayed) >= DEPTH,
            "the draws were not replayed"
        );
    }
}

fn check_waits(scheme: &Scheme, step: &Step, plain: &Step) {
    // A thread cannot write a file before its bytes have come.
    if scheme.offload() != Some(Offload::Disk) {
        let waits = |step: &Step| [step.forward.waits.clone(), step.backward.waits.clone()];
        assert_eq!(waits(step), waits(plain), "the host waits");
    }
}

fn check_flat(scheme: &Scheme, step: &Step, next: &Step) {
    // On the way to disk, a thread of its own decides when bytes are freed.
    if scheme.offload() != Some(Offload::Disk) {
        assert_eq!(step.memory, next.memory, "memory changes");
        let cached = |step: &Step| (step.backward.reserved, step.backward.pinned);
        assert_eq!(cached(step), cached(next), "libtorch's caches grow");
    }
}
