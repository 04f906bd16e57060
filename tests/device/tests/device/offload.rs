//! Offload and swap on a device, where a missing wait corrupts the data.

use std::process::Command;
use std::{env, thread};

use tch::Tensor;
use tch_checkpoint::__private::without_routine_checks;
use tch_checkpoint::{Keep, Offload, Peak, Policy, checkpoint_with};
use tch_checkpoint_simulated_device::{Wait, ignore};

use crate::support::*;

const PLACES: [Offload; 2] = [Offload::Host, Offload::Disk];

fn offloading(place: Offload) -> Model<'static> {
    Model::with(Policy::new().offload(place))
}

#[test]
fn boundaries_leave_the_device() {
    let [_, full] = Model::with(Policy::new()).assert_same();
    for place in PLACES {
        let [_, run] = offloading(place).assert_same();
        // The last input is still in use when the last region ends.
        assert_eq!(
            run.total(|site| site.offloaded_bytes),
            (DEPTH - 1) * BOUNDARY
        );
        assert_eq!(full.held - run.held, (DEPTH - 1) * BOUNDARY);
        // Backward has two inputs at a time, and by its end the gradients, which are as large as one.
        assert!(run.peak <= full.peak - (DEPTH - 3) * BOUNDARY);
    }
}

#[test]
fn a_tight_peak_takes_back_what_was_fetched_ahead() {
    for place in PLACES {
        // That leaves no room for the next layer's input.
        let bound = 7 * BOUNDARY + BOUNDARY / 4;
        let policy = Policy::new().offload(place).peak(Peak::Bytes(bound as u64));
        let [_, run] = Model::with(policy).assert_same();
        // The first input is made before the first region.
        assert!(run.peak - BOUNDARY <= bound, "{}", run.report);
    }
}

#[test]
fn host_offload_never_makes_the_host_wait() {
    let [_, run] = offloading(Offload::Host).assert_same();
    assert_eq!(run.host_waits(), 0);
}

#[test]
fn offload_works_with_two_devices_another_stream_and_a_second_backward() {
    for place in PLACES {
        let kept = || Model::with(Policy::new().offload(place).keep(Keep::Matmul));
        let models = [
            Model {
                last_device: 1,
                ..kept()
            },
            Model {
                stream: Some(other_stream(0)),
                ..kept()
            },
            Model {
                backward_passes: 2,
                ..kept()
            },
        ];
        for model in models {
            let [_, run] = model.assert_same();
            assert!(run.total(|site| site.offloaded_bytes) >= (2 * DEPTH - 1) * BOUNDARY);
        }
    }
}

/// A layer whose attention follows a policy of its own.
fn layer_with_attention(policy: Policy) -> impl Fn(&Tensor, &Tensor) -> Tensor {
    move |x, weight| {
        let attended = checkpoint_with(&policy, || {
            let scores = x.matmul(weight).matmul(&x.tr()).softmax(-1, None);
            scores.dropout(0.1, true).matmul(x)
        });
        layer(&(x + attended), weight)
    }
}

#[test]
fn swapped_attention_replays_nothing_and_its_bytes_leave() {
    let with_attention = |policy| {
        let block = &layer_with_attention(policy);
        let [_, run] = Model {
            block,
            ..Model::with(Policy::new())
        }
        .assert_same();
        run
    };
    let kept = with_attention(Policy::new().keep(Keep::All));
    for place in PLACES {
        let run = with_attention(Policy::new().keep(Keep::All).offload(place));
        let [rest, attention] = &run.report.sites[..] else {
            panic!("{}", run.report);
        };
        assert!(rest.replayed_operators > 0);
        assert_eq!(attention.replayed_operators, 0);
        assert!(
            run.backward
                .kernels
                .iter()
                .all(|kernel| kernel.name != "aten::_softmax")
        );
        assert!(attention.offloaded_bytes >= attention.saved_bytes - BOUNDARY);
        // The last layer's are still on the device, where backward needs them first: a projection,
        // and for each score two floats and a mask byte.
        let last_layer = BOUNDARY + (ROWS * ROWS * 9) as usize;
        assert_eq!(kept.held - run.held, attention.offloaded_bytes - last_layer);
        assert!(run.peak < kept.peak / 2);
        assert!(place == Offload::Disk || run.host_waits() == 0);
    }
}

#[test]
fn values_come_back_from_pinned_pieces_and_from_pageable_memory() {
    const PIN_LIMIT: &str = "TCH_CHECKPOINT_PIN_LIMIT";
    // The last is pinned as several slabs, across which storages then lie.
    let limits = ["0".to_owned(), format!("{}B", 7 * BOUNDARY / 2)];
    // A process reads the limit once.
    if !env::var(PIN_LIMIT).is_ok_and(|limit| limits.contains(&limit)) {
        for limit in limits {
            let mut test = Command::new(env::current_exe().unwrap());
            test.args(["--exact", thread::current().name().unwrap()]);
            let output = test.env(PIN_LIMIT, limit).output().unwrap();
            let printed = String::from_utf8_lossy(&output.stdout);
            assert!(printed.contains("ok. 1 passed"), "{printed}");
        }
        return;
    }
    let _alone = alone();
    for place in PLACES {
        let policy = Policy::new().keep(Keep::All).offload(place);
        let model = Model {
            block: &layer_with_attention(policy.clone()),
            backward_passes: 2,
            ..Model::with(policy)
        };
        let plain = model.plain_step();
        for _ in 0..2 {
            let run = model.step(|| ());
            assert!(run.results == plain.results, "{place:?}");
            assert_eq!((run.forward.races, run.backward.races), (0, 0));
            assert!(run.peak < plain.peak / 2);
            let warnings = &run.report.warnings;
            assert!(matches!(&warnings[..], [only] if only.contains("pageable memory")));
        }
    }
}

#[test]
fn removing_any_wait_corrupts_the_gradients() {
    let removals = [
        (Offload::Host, Wait::BySideStream),
        (Offload::Host, Wait::ByComputingStream),
        (Offload::Disk, Wait::ByHost),
    ];
    for (place, wait) in removals {
        let model = offloading(place);
        let [plain, _] = model.assert_same();
        let _alone = alone();
        // The checks would turn the corruption into an error before it could be seen.
        let run = without_routine_checks(|| model.step(|| ignore(wait)));
        assert!(run.results != plain.results, "{wait:?} made no difference");
    }
}
