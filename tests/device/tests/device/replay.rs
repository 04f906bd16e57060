//! Replay on a device: its generator, its stream and its thread.

use std::collections::BTreeSet;

use tch_checkpoint::{Budget, Config, Group, Keep, Policy};
use tch_checkpoint_simulated_device::Log;

use crate::support::*;

/// The device, stream and thread of each dropout kernel.
fn dropouts(log: &Log) -> BTreeSet<(i8, i64, usize)> {
    let kernels = log
        .kernels
        .iter()
        .filter(|kernel| kernel.name == "aten::native_dropout");
    kernels
        .map(|kernel| (kernel.device, kernel.stream, kernel.thread))
        .collect()
}

#[test]
fn dropout_and_noise_are_drawn_again_from_the_devices_generator() {
    let [plain, run] = Model::with(Policy::new()).assert_same();
    let replayed = &run.report.sites[0].replayed_by_name;
    assert_eq!(replayed["native_dropout"], DEPTH);
    assert_eq!(replayed["randn_like"], DEPTH);
    assert!(run.held <= (DEPTH + 2) * BOUNDARY && run.peak < plain.peak / 2);
}

/// On CUDA, that would make cuDNN's recurrent layers draw a new seed for their dropout.
#[test]
fn the_default_generator_is_never_seeded_again() {
    let block = |x: &tch::Tensor, weight: &tch::Tensor| {
        layer(&(x * x.empty_like().uniform_(0.5, 1.0)), weight)
    };
    let [_, run] = Model {
        block: &block,
        ..Model::with(Policy::new())
    }
    .assert_same();
    assert_eq!(run.report.sites[0].replayed_by_name["uniform_"], DEPTH);
    assert_eq!((run.forward.reseeds, run.backward.reseeds), (0, 0));
}

#[test]
fn each_device_replays_on_its_own_autograd_thread() {
    let [plain, run] = Model {
        last_device: 1,
        ..Model::with(Policy::new())
    }
    .assert_same();
    assert!(dropouts(&plain.backward).is_empty());
    let caller = run.forward.kernels[0].thread;
    let replays = Vec::from_iter(dropouts(&run.backward));
    let [(0, 0, first), (1, 0, second)] = replays[..] else {
        panic!("{replays:?}");
    };
    assert_eq!(BTreeSet::from([caller, first, second]).len(), 3);
}

#[test]
fn replay_runs_on_the_stream_that_forward_used() {
    let stream = Some(other_stream(0));
    let [_, run] = Model {
        stream,
        ..Model::with(Policy::new())
    }
    .assert_same();
    let replays = Vec::from_iter(dropouts(&run.backward));
    assert!(matches!(replays[..], [(0, 1, _)]), "{replays:?}");
}

#[test]
fn a_region_may_use_two_streams() {
    let block = |x: &tch::Tensor, weight: &tch::Tensor| {
        let other = other_stream(0);
        let default = other.device.current_stream().unwrap().unwrap();
        let before = x.matmul(weight).sin();
        other.wait_for(default).unwrap();
        let beside = other.scope(|| before.cos().dropout(0.2, true)).unwrap();
        default.wait_for(other).unwrap();
        let output = layer(&beside, weight);
        other.wait_for(default).unwrap();
        output
    };
    let model = Model {
        block: &block,
        ..Model::with(Policy::new())
    };
    let _alone = alone();
    let (plain, run) = (model.plain_step(), model.step(|| ()));
    assert!(run.results == plain.results && run.held < plain.held);
    assert!(run.total(|site| site.replayed_operators) > 0);
}

#[test]
fn a_group_may_span_devices() {
    let policy = Policy::new().group(Group::Layers(3));
    let [_, grouped] = Model {
        last_device: 1,
        ..Model::with(policy)
    }
    .assert_same();
    let [_, single] = Model {
        last_device: 1,
        ..Model::with(Policy::new())
    }
    .assert_same();
    assert!(grouped.held < single.held);
}

#[test]
fn a_budget_is_met_and_buys_fewer_replays() {
    let [_, full] = Model::with(Policy::new()).assert_same();
    let [plain, run] = Model::with(Policy::new().budget(Budget::Percent(50.0))).assert_same();
    // The budget leaves out the model's output, which the loss holds.
    assert!(run.held - BOUNDARY <= plain.held / 2);
    let replayed = |run: &Run| run.total(|site| site.replayed_operators);
    assert!(replayed(&run) < replayed(&full));
}

#[test]
fn no_policy_makes_the_host_wait_after_the_first_step() {
    let policies = [
        Policy::new(),
        Policy::new().keep(Keep::Matmul),
        Policy::new().group(Group::Sqrt),
        Policy::new().budget(Budget::Percent(50.0)),
    ];
    for policy in policies {
        let model = Model::with(policy.clone());
        model.assert_same();
        let _alone = alone();
        for _ in 0..2 {
            assert_eq!(model.step(|| ()).host_waits(), 0, "{policy:?}");
        }
    }
}

#[test]
fn a_budget_plans_its_first_step_without_waiting_to_time_it() {
    let _alone = alone();
    let model = Model::with(Policy::new());
    // A site's own first step waits for its checks, whatever the policy.
    let [_, default] = [(); 2].map(|()| model.step(|| ()));
    let budget = Config::new(Policy::new().budget(Budget::Percent(50.0)));
    let budgeted = budget.scope(|| model.step(|| ())).unwrap();
    assert!(budgeted.results == default.results);
    assert_eq!(budgeted.host_waits(), 0);
    let replayed = |run: &Run| run.total(|site| site.replayed_operators);
    assert!(replayed(&budgeted) < replayed(&default));
}
