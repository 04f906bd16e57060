//! Each step's replay is compared with forward, long after a site's first step has passed.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Budget, Group, Keep, Peak, Policy};

use crate::releases::grouped_mm;
use crate::support::*;

const STEPS: usize = 7;
/// The first step on which these tests' writes change anything.
const LATE: usize = 4;

/// Trains with a write that begins on step `LATE`. That step must fail, and every other must be the
/// plain run's. `forward` gets the site, an input, and whether to write.
#[track_caller]
fn assert_caught_at_once(policy: Policy, forward: impl Fn(Site, &Tensor, bool) -> Tensor) {
    let _alone = alone();
    let site = fresh_site(policy.clone());
    for step in 0..STEPS {
        let mut error = None;
        let mut program = || {
            let x = input();
            let loss = total(&forward(site, &x, step >= LATE));
            forward_is_done();
            error = try_backward(&loss).err();
            vec![x.grad()]
        };
        let (plain, run) = (Run::plain(&mut program), Run::of(&mut program));
        assert!(step > LATE || run.held < plain.held, "under {policy:?}");
        // A `peak` may keep the written value, and then has nothing wrong to replay.
        if step == LATE && (error.is_some() || policy.peak.is_none()) {
            let error = error.unwrap_or_else(|| panic!("no error under {policy:?}"));
            assert!(error.contains("raw pointer"), "{error}");
        } else {
            assert_eq!(error, None, "step {step}");
            run.assert_equals(&plain);
        }
    }
}

/// Changes a contiguous float tensor behind libtorch's back.
fn edit(tensor: &Tensor, change: impl FnOnce(&mut [f32])) {
    assert!(tensor.kind() == Kind::Float && tensor.is_contiguous());
    // SAFETY: the tensor has so many elements of this type, and nothing else is using them.
    change(unsafe { std::slice::from_raw_parts_mut(tensor.data_ptr().cast(), tensor.numel()) });
}

#[test]
fn a_clamp_that_first_changes_a_value_on_a_later_step() {
    let policies = [
        Policy::new(),
        Policy::new().keep(Keep::Matmul),
        Policy::new().group(Group::Layers(2)),
        Policy::new().budget(Budget::Bytes(2 * BOUNDARY as u64)),
        Policy::new().peak(Peak::Bytes(10 * BOUNDARY as u64)),
    ];
    for policy in policies {
        assert_caught_at_once(policy, |site, x, is_late| {
            let limit = if is_late { 0.45 } else { 9.0 };
            (0..2).fold(x * 1.0, |x, _| {
                region(site, || {
                    let hidden = work(&x);
                    edit(&hidden, |all| {
                        all.iter_mut().for_each(|it| *it = it.min(limit))
                    });
                    work(&hidden)
                })
            })
        });
    }
}

/// Nothing that is replayed after it would show this write.
#[test]
fn a_write_to_a_saved_tensor_after_its_last_use() {
    assert_caught_at_once(Policy::new(), |site, x, is_late| {
        region(site, || {
            let hidden = work(x);
            let y = work(&hidden.sin());
            add_through_pointer(&hidden, f32::from(is_late));
            y
        })
    });
}

#[test]
fn a_write_to_a_saved_result_by_the_next_region_of_its_group() {
    assert_caught_at_once(Policy::new().group(Group::Layers(2)), |site, x, is_late| {
        let hidden = region(site, || work(x).exp());
        region(site, move || {
            let y = work(&hidden);
            add_through_pointer(&hidden, f32::from(is_late));
            y
        })
    });
}

#[test]
fn a_write_to_a_mask() {
    assert_caught_at_once(Policy::new(), |site, x, is_late| {
        region(site, || {
            let mask = x.empty_like().bernoulli_float_(0.5);
            add_through_pointer(&mask, f32::from(is_late));
            work(x) * mask
        })
    });
}

/// Large and small tensors are summed in different ways. 251 and 509 rows are whole turns of
/// checksums that fold a storage into a prime number of columns.
#[test]
fn swapped_rows_and_changed_signs() {
    const ROW: usize = 4 * WIDTH as usize;
    let swap = |one: usize, other: usize| {
        move |all: &mut [f32]| {
            let (front, back) = all.split_at_mut(other * ROW);
            front[one * ROW..][..ROW].swap_with_slice(&mut back[..ROW]);
        }
    };
    let negate = |all: &mut [f32]| {
        all[1] = -all[1];
        all[17] = -all[17];
    };
    type Change<'a> = &'a dyn Fn(&mut [f32]);
    let changes: [(i64, Change); 6] = [
        (1, &swap(0, 1)),
        (1, &negate),
        (20, &swap(3, 254)),
        (80, &swap(0, 1)),
        (80, &swap(3, 512)),
        (80, &negate),
    ];
    for (copies, change) in changes {
        assert_caught_at_once(Policy::new(), |site, x, is_late| {
            region(site, || {
                let hidden = x.repeat([copies, 1]) + Tensor::rand([64 * copies, WIDTH], FLOAT);
                if is_late {
                    edit(&hidden, change);
                }
                hidden.sin()
            })
        });
    }
}

/// A sum over many elements is split between the threads, so its last bits depend on their number.
#[test]
fn backward_on_a_thread_with_another_thread_count() {
    let _alone = alone();
    let site = fresh_site(Policy::new());
    let step = |backward_threads| {
        let x = leaf(&[1 << 17]);
        let loss = total(&region(site, || (&x * (&x + 1.0).exp().sum(None)).sin()));
        forward_is_done();
        let backward = move || {
            // libtorch sets a thread's count at its first parallel operator.
            tch::get_num_threads();
            tch::set_num_threads(backward_threads);
            try_backward(&loss)
        };
        let outcome = std::thread::spawn(backward).join().unwrap();
        tch::set_num_threads(1);
        outcome.map(|()| bits(&x.grad()))
    };
    let mut errors = 0;
    for (seed, backward_threads) in (0..).zip([1, 1, 2, 1, 3, 1, 4, 1, 5]) {
        let seeded = || {
            tch::manual_seed(seed);
            step(backward_threads)
        };
        let plain = tch_checkpoint::Config::off().scope(seeded).unwrap();
        match seeded() {
            Err(error) => {
                assert!(
                    backward_threads > 1 && error.contains("thread count"),
                    "{error}"
                );
                errors += 1;
            }
            same => assert!(same == plain, "step {seed} differs silently"),
        }
    }
    assert!(errors > 0, "no sum depended on the thread count");
}

/// No table lists this kernel. It leaves the rows after its last offset as it got them, which here
/// begins on the first step or on a later one.
#[test]
fn rows_that_a_kernel_leaves_unwritten_are_no_difference() {
    let _alone = alone();
    for first_step_with_gaps in [0, 2] {
        let site = fresh_site(Policy::new());
        for step in 0..4 {
            let used = if step < first_step_with_gaps { 64 } else { 40 };
            let ends = Tensor::from_slice(&[16, used]);
            let experts = || leaf(&[2, WIDTH, WIDTH]);
            if grouped_mm(&input(), &experts(), &ends).is_none() {
                return;
            }
            let program = || {
                let (x, up, down) = (input(), experts(), experts());
                model_is_built();
                let y = region(site, || {
                    let hidden = work(&grouped_mm(&x, &up, &ends).unwrap());
                    let all = grouped_mm(&hidden, &down, &ends).unwrap();
                    all.narrow(0, 0, used.into()).sin()
                });
                // Replay's blocks then come with other bytes in them than forward's did.
                drop([(); 8].map(|()| Tensor::rand([64, WIDTH], FLOAT)));
                backward(&y, &[&up, &down])
            };
            let (plain, run) = (Run::plain(program), Run::of(program));
            run.assert_equals(&plain);
            assert!(run.held < plain.held && run.replays_of("_grouped_mm") == 2);
            assert_eq!(run.report.warnings, [""; 0]);
        }
    }
}
