//! The runtime's work grows in line with the model. It is counted, never timed.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::{Site, work as entries_visited};
use tch_checkpoint::{Budget, Group, Keep, Mode, Offload, Peak, Policy, checkpoint, set_mode};

use crate::heap::allocations_of_this_thread;
use crate::support::*;

/// The entries that the runtime visits and the Rust allocations, in a first and a later step.
fn cost(policy: &Policy, program: impl Fn(Site) -> Vec<Tensor>) -> [u64; 2] {
    let site = fresh_site(policy.clone());
    let plain = Run::plain(|| program(site));
    let before = [entries_visited(), allocations_of_this_thread()];
    for _ in 0..2 {
        let run = Run::of(|| program(site));
        run.assert_equals(&plain);
        assert!(run.held < plain.held);
    }
    [
        entries_visited() - before[0],
        allocations_of_this_thread() - before[1],
    ]
}

/// Ten times the size may cost twelve times as much. Returns the entries visited at that size.
#[track_caller]
fn assert_linear(policy: Policy, size: usize, program: impl Fn(Site, usize) -> Vec<Tensor>) -> u64 {
    let _alone = alone();
    let [small, large] = [size, 10 * size].map(|size| cost(&policy, |site| program(site, size)));
    assert!(
        large[0] <= 12 * small[0] && large[1] <= 12 * small[1],
        "visits and allocations went from {small:?} to {large:?} under {policy:?}"
    );
    large[0]
}

fn chain(site: Site, regions: usize) -> Vec<Tensor> {
    let x = leaf(&[16]);
    let y = site.layers(0..regions).fold(&x * 1.0, |x, (turn, _)| {
        turn.begin().end(&x + x.sin().cos().sin())
    });
    backward_from_sum(y, &[&x])
}

#[test]
fn many_regions() {
    for policy in [
        Policy::new(),
        Policy::new().every(2),
        Policy::new().group(Group::Layers(4)),
        Policy::new().group(Group::Sqrt),
        Policy::new().keep(Keep::Operators(vec!["cos".into()])),
    ] {
        assert_linear(policy, 64, chain);
    }
}

#[test]
fn many_regions_under_a_budget() {
    let policy = Policy::new().budget(Budget::Percent(50.0));
    assert!(assert_linear(policy, 300, chain) > 0);
}

#[test]
fn many_regions_that_fill_a_budget_long_before_the_end() {
    let _alone = alone();
    let [small, large] = [200, 2000].map(|regions| {
        // The inputs take four fifths of it, so what the early regions keep must go again.
        let policy = Policy::new().budget(Budget::Bytes(80 * regions as u64));
        cost(&policy, |site| chain(site, regions))
    });
    assert!(
        large[0] <= 12 * small[0] && large[1] <= 12 * small[1],
        "{small:?}, {large:?}"
    );
}

#[test]
fn many_regions_under_a_peak() {
    let _alone = alone();
    let [small, large] = [200, 2000].map(|regions| {
        // Half of what the regions' inputs take.
        let policy = Policy::new().peak(Peak::Bytes(32 * regions as u64));
        cost(&policy, |site| chain(site, regions))
    });
    assert!(
        large[0] <= 12 * small[0] && large[1] <= 12 * small[1],
        "{small:?}, {large:?}"
    );
}

#[test]
fn many_offloaded_regions_whose_outputs_are_collected() {
    assert_linear(Policy::new().offload(Offload::Disk), 64, |site, regions| {
        let x = leaf(&[4096]);
        let mut outputs = vec![&x * 1.0];
        for (turn, index) in site.layers(0..regions) {
            let x = &outputs[index];
            outputs.push(turn.begin().end(x + (x * 0.5).sin()));
        }
        backward_from_sum(outputs[regions].shallow_clone(), &[&x])
    });
}

/// Each of the cache's states is read, so each must be rebuilt without walking all the later ones.
#[test]
fn a_region_that_writes_and_reads_a_cache_many_times() {
    let visits = assert_linear(Policy::new(), 100, |site, writes| {
        let (x, cache) = (leaf(&[2048]), Tensor::zeros([2048], FLOAT));
        let y = region(site, || {
            (0..writes as i64).fold(x.shallow_clone(), |hidden, index| {
                let _ = cache.get(index).fill_(0.5);
                (hidden + &cache).sin()
            })
        });
        backward_from_sum(y, &[&x])
    });
    assert!(visits > 0);
}

/// A first step verifies what it reads, which must not mean all of the inputs for each of their rows.
#[test]
fn a_recurrence_that_reads_one_row_of_its_inputs_at_a_time() {
    for is_one_region in [true, false] {
        assert_linear(Policy::new(), 100, |site, length| {
            let x = leaf(&[1024]);
            let inputs = Tensor::ones([length as i64, 1024], FLOAT).unbind(0);
            let cell = |hidden: Tensor, input: &Tensor| (hidden + input).sin().cos();
            let y = if is_one_region {
                region(site, || inputs.iter().fold(x.shallow_clone(), cell))
            } else {
                let turns = site.layers(&inputs);
                turns.fold(&x * 1.0, |hidden, (turn, input)| {
                    turn.begin().end(cell(hidden, input))
                })
            };
            backward_from_sum(y, &[&x])
        });
    }
}

/// Autograd takes the two threads' nodes in turns.
#[test]
fn regions_of_two_threads_replay_once_in_one_backward() {
    const LENGTH: usize = 4000;
    let _alone = alone();
    let program = || {
        let leaves = [leaf(&[16]), leaf(&[16])];
        let threads = leaves.each_ref().map(Tensor::shallow_clone).map(|x| {
            std::thread::spawn(|| {
                checkpoint(|| (0..LENGTH).fold(x, |x, _| x.sin())).sum(Kind::Float)
            })
        });
        let [one, other] = threads.map(|thread| thread.join().unwrap());
        backward_from_sum(one + other, &leaves.each_ref())
    };
    let [plain, run] = [Mode::Off, Mode::On].map(|mode| {
        set_mode(mode);
        Run::of(program)
    });
    run.assert_equals(&plain);
    assert!(run.held < plain.held / 100);
    assert_eq!(run.replayed(), 2 * (LENGTH - 1));
    let sites = &run.report.sites;
    assert_eq!(sites.iter().map(|site| site.regions).sum::<usize>(), 2);
}
