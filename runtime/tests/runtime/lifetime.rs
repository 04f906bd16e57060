//! Memory is freed when it should be, and long regions are no trouble.

use std::cell::Cell;

use tch::{Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{
    Budget, Config, Group, Keep, Policy, Rule, checkpoint, checkpoint_with, last_step,
};

use crate::support::*;

/// Runs 1,000 steps, and expects no tensor's bytes to stay and the heap to stay level.
#[track_caller]
fn assert_flat(step: impl Fn(&Tensor, &Tensor)) {
    let _alone = alone();
    let meter = Meter::start(Device::Cpu);
    let steps = |count| {
        for _ in 0..count {
            step(&input(), &weight());
            assert_eq!(meter.held(), 0);
        }
        crate::heap::bytes_of_this_thread()
    };
    let (early, late) = (steps(100), steps(1000));
    assert!(
        late - early < 1000,
        "the heap grew by {} bytes",
        late - early
    );
}

#[test]
fn training_leaks_nothing() {
    assert_flat(|x, w| total(&checkpoint(|| layer(&checkpoint(|| layer(x, w)), w))).backward());
}

#[test]
fn forward_without_backward_leaks_nothing() {
    assert_flat(|x, w| drop(checkpoint(|| layer(x, w).exp())));
}

#[test]
fn errors_leak_nothing() {
    assert_flat(|x, w| {
        let mut hidden = x * 1.0;
        let y = checkpoint(|| work(&hidden.sin()));
        hidden += 1.0;
        assert!(total(&checkpoint(|| layer(&y, w))).f_backward().is_err());
    });
}

#[test]
fn a_result_stored_in_a_captured_container_leaks_nothing() {
    assert_flat(|x, w| {
        let mut outputs = vec![x.shallow_clone()];
        for _ in 0..2 {
            checkpoint(|| {
                outputs.push(
                    layer(
                        &Tensor::stack(&outputs, 0).mean_dim(0, false, Kind::Float),
                        w,
                    )
                    .tanh(),
                )
            });
        }
        drop(Tensor::run_backward(
            &[total(&outputs[2])],
            &[w],
            true,
            false,
        ));
    });
}

#[test]
fn another_budget_in_each_step_is_spent_and_leaks_nothing() {
    let bytes = Cell::new(1 << 20);
    assert_flat(|x, w| {
        let policy = Policy::new().budget(Budget::Bytes(bytes.replace(bytes.get() + 1)));
        total(&checkpoint_with(&policy, || work(&x.matmul(w)))).backward();
        assert_eq!(last_step().sites[0].replayed_operators, 0);
    });
}

#[test]
fn a_new_configuration_for_each_evaluation_leaks_nothing() {
    assert_flat(|x, w| {
        let config = Config::default().rule(Rule::for_name("*", Policy::new().keep(Keep::Matmul)));
        let evaluate = || tch::no_grad(|| checkpoint(|| x.matmul(w).sin()));
        drop(config.scope(evaluate).unwrap());
    });
}

#[test]
fn a_group_that_is_dropped_frees_everything() {
    let _alone = alone();
    let x = input();
    // Autograd saves nothing in the second, so no node of its own keeps it.
    let layers: [fn(&Tensor) -> Tensor; 2] = [work, |x| x * 2.0 + 1.0];
    for (layer, depth) in layers
        .into_iter()
        .flat_map(|layer| [(layer, 1), (layer, 5)])
    {
        let site = fresh_site(Policy::new().group(Group::Layers(4)));
        let meter = Meter::start(Device::Cpu);
        let y = (0..depth).fold(&x * 1.0, |hidden, _| region(site, || layer(&hidden)));
        assert!(meter.held() <= 3 * BOUNDARY);
        drop(y);
        assert_eq!(meter.held(), 0, "after {depth} layers");
    }
}

#[test]
fn a_dropped_forward_leaves_no_trace_in_the_next_step() {
    for (policy, regions) in [(Policy::new(), 6), (Policy::new().first(4), 4)] {
        let site = fresh_site(policy);
        let figures = |dropped| {
            let run = assert_same(|| {
                let (x, w) = (input(), weight());
                let forward = || (0..6).fold(&x * 1.0, |x, _| region(site, || layer(&x, &w)));
                (0..dropped).for_each(|_| drop(forward()));
                backward_from_sum(forward(), &[&x, &w])
            });
            let site = &run.report.sites[0];
            [
                site.calls,
                site.regions,
                site.saved_bytes,
                site.held_bytes,
                run.held,
            ]
        };
        let clean = figures(0);
        assert_eq!(clean[..2], [6, regions]);
        assert_eq!(figures(1), clean);
    }
}

#[test]
fn the_peak_of_a_deep_chain_is_its_boundaries_and_one_layer() {
    const DEPTH: usize = 40;
    let _alone = alone();
    let (x, w) = (input(), weight());
    let peak = |keep_graph| {
        let meter = Meter::start(Device::Cpu);
        let y = (0..DEPTH).fold(x.shallow_clone(), |hidden, _| {
            checkpoint(|| layer(&hidden, &w))
        });
        drop(Tensor::run_backward(
            &[y.sum(Kind::Float)],
            &[&x],
            keep_graph,
            false,
        ));
        meter.peak()
    };
    let plain = Config::off().scope(|| peak(false)).unwrap();
    for keep_graph in [false, true] {
        let peak = peak(keep_graph);
        assert!(
            peak < (DEPTH + 10) * BOUNDARY && peak < plain / 3,
            "{peak} of {plain}"
        );
    }
}

/// Runs on a small stack, which any recursion over the operators would overflow.
#[test]
fn a_region_of_100_000_operators() {
    let program = || {
        let (x, counter) = (leaf(&[64]), Tensor::zeros([4], FLOAT));
        let y = checkpoint(|| {
            let shift = tch::no_grad(|| {
                (0..33_334).fold(&x + counter.get(0), |shift, _| {
                    let _ = counter.get(0).g_add_scalar_(1.0);
                    (shift + 0.25).sin().cos()
                })
            });
            work(&(&x * shift))
        });
        backward(&y, &[&x])
    };
    let small_stack = std::thread::Builder::new().stack_size(512 << 10);
    let replayed = small_stack.spawn(move || {
        let _alone = alone();
        let (plain, run) = (Run::plain(program), Run::of(program));
        run.assert_equals(&plain);
        run.replayed()
    });
    assert!(replayed.unwrap().join().unwrap() > 100_000);
}
