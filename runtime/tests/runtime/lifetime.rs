//! Memory is freed when it should be, and long regions are no trouble.

use tch::{Device, Kind, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, checkpoint};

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
        let y = checkpoint(|| work(&hidden));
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
fn the_peak_of_a_deep_chain_is_its_boundaries_and_one_layer() {
    const DEPTH: usize = 40;
    const BOUNDARY: usize = 64 * WIDTH as usize * 4;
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

/// Each of the cache's states is read, so each must be rebuilt without walking all the later ones.
#[test]
fn a_region_that_writes_and_reads_a_cache_many_times() {
    assert_same(|| {
        let (x, cache) = (leaf(&[2048]), Tensor::zeros([2048], FLOAT));
        let y = checkpoint(|| {
            (0..300).fold(x.shallow_clone(), |hidden, index| {
                let _ = cache.get(index).fill_(0.5);
                (hidden + &cache).sin()
            })
        });
        backward(&y, &[&x])
    });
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
