//! Writes that libtorch does not see: a checked step finds them, or `foreign_write` declares them.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::call_twice;
use tch_checkpoint::{Budget, Group, Keep, Policy, Shared, foreign_write};

use crate::heap::allocations_of_this_thread;
use crate::steps::assert_steps_are_same;
use crate::support::*;

type Write<'a> = &'a dyn Fn(&Tensor);

fn before_use(hidden: &Tensor, write: Write<'_>) -> Tensor {
    write(hidden);
    work(&(hidden + 1.0))
}

fn between_uses(hidden: &Tensor, write: Write<'_>) -> Tensor {
    let before = work(hidden);
    write(hidden);
    before * work(hidden)
}

/// The plain run's backward sees the written bytes.
fn after_saving(hidden: &Tensor, write: Write<'_>) -> Tensor {
    let y = work(&hidden.sin());
    write(hidden);
    y
}

/// Two layers that each write to a tensor of their own, at one of the moments above.
fn train(policy: Policy, write: impl Fn(&Tensor, usize)) -> [[Run; 3]; 3] {
    [before_use, between_uses, after_saving].map(|rest| {
        assert_steps_are_same(policy.clone(), |site, step| {
            let (x, w) = (input(), weight());
            model_is_built();
            let y = (0..2).fold(&x * 1.0, |x, _| {
                region(site, || {
                    rest(&(work(&x).matmul(&w) + 0.5), &|hidden| write(hidden, step))
                })
            });
            backward_from_sum(y, &[&x, &w])
        })
    })
}

fn policies() -> [Policy; 4] {
    [
        Policy::new(),
        Policy::new().keep(Keep::Matmul),
        Policy::new().group(Group::Layers(2)),
        Policy::new().budget(Budget::Percent(60.0)),
    ]
}

#[test]
fn a_write_on_a_checked_step_heals_with_one_warning() {
    for policy in policies() {
        for [first, .., last] in train(policy, |hidden, _| write_through_pointer(hidden)) {
            let (warnings, place) = (
                first.warnings_with("foreign_write"),
                first.report.sites[0].place,
            );
            assert!(
                matches!(warnings[..], [one] if one.contains(place)),
                "{warnings:?}"
            );
            assert!(last.replayed() > 0);
        }
    }
}

/// An all-reduce whose other ranks have only zeros on the first step, so that no check sees it.
fn all_reduce(partial: &Tensor, step: usize) {
    add_through_pointer(partial, step as f32);
    foreign_write(&[partial]);
}

#[test]
fn a_declared_write_needs_no_check_and_gives_no_warning() {
    for policy in policies() {
        for run in train(policy, all_reduce).iter().flatten() {
            assert_eq!(run.warnings_with("foreign_write"), [""; 0]);
        }
    }
}

/// A checked region puts such a tensor's old bytes back from its checksum, in a new storage.
#[test]
fn a_declared_write_to_a_small_input_leaves_replay_its_old_bytes() {
    for policy in policies() {
        assert_steps_are_same(policy, |site, step| {
            let (x, bias) = (input(), leaf(&[WIDTH]));
            model_is_built();
            let shift = &bias * 1.0;
            let y = region(site, || {
                let y = work(&(&x + &shift));
                if step == 0 {
                    all_reduce(&shift, 1);
                }
                work(&(y + &shift))
            });
            backward_from_sum(y, &[&x, &bias])
        });
    }
}

#[test]
fn a_tensor_parallel_layer_holds_its_input_and_the_reduced_sum() {
    let [.., last] = assert_steps_are_same(Policy::new(), |site, step| {
        let (x, up, down) = (input(), weight(), weight());
        model_is_built();
        let y = (0..3).fold(&x * 1.0, |x, _| {
            region(site, || {
                let partial = work(&x.matmul(&up)).matmul(&down);
                all_reduce(&partial, step);
                work(&(&x + partial))
            })
        });
        backward_from_sum(y, &[&x, &up, &down])
    });
    assert_eq!(last.held, 3 * 2 * BOUNDARY + LOSS_BYTES);
    assert_eq!(last.replays_of("mm"), 3);
}

#[test]
fn a_declared_write_between_the_layers_of_a_group() {
    assert_steps_are_same(Policy::new().group(Group::Layers(3)), |site, step| {
        let x = input();
        let y = (0..3).fold(&x * 1.0, |x, _| {
            let partial = region(site, || work(&x));
            all_reduce(&partial, step);
            partial
        });
        backward_from_sum(y, &[&x])
    });
}

#[test]
fn outside_a_region_a_declaration_does_nothing() {
    let _alone = alone();
    let x = input();
    let hidden = &x * 2.0;
    let (y, undefined) = (hidden.sin(), Tensor::new());
    let before = allocations_of_this_thread();
    foreign_write(&[&hidden, &x, &undefined]);
    assert_eq!(allocations_of_this_thread(), before);
    y.sum(Kind::Float).backward();
    assert_eq!(bits(&x.grad()), bits(&(hidden.cos() * 2.0)));
}

fn generator(x: &Tensor, w: &Tensor) -> Tensor {
    before_use(&work(&x.matmul(w)), &write_through_pointer)
}

#[test]
fn a_first_forward_that_is_detached_is_no_check() {
    for is_graph_kept in [false, true] {
        assert_steps_are_same(Policy::new(), |site, step| {
            let (noise, w, critic) = (input().detach(), weight(), weight());
            let fake = region(site, || generator(&noise, &w));
            let judged = if step == 0 {
                fake.detach()
            } else {
                fake.shallow_clone()
            };
            let _graph = is_graph_kept.then_some(fake);
            backward_from_sum(judged.matmul(&critic), &[&w, &critic])
        });
    }
}

#[test]
fn the_first_step_after_frozen_ones_is_checked() {
    let _alone = alone();
    let site = fresh_site(Default::default());
    let gradient = |is_trained| {
        let x = Tensor::ones([64, 64], FLOAT).set_requires_grad(is_trained);
        let loss = total(&region(site, || {
            let written = work(&x) + 0.5;
            let result = work(&written);
            write_through_pointer(&written);
            result
        }));
        (loss + leaf(&[1]).sum(None)).backward();
        bits(&x.grad())
    };
    let expected = tch_checkpoint::Config::off().scope(|| gradient(true));
    gradient(false);
    assert!(gradient(true) == expected.unwrap());
}

#[test]
fn a_first_step_with_frozen_weights_is_no_check() {
    assert_steps_are_same(Policy::new(), |site, step| {
        let (x, w, head) = (
            input().detach(),
            weight().set_requires_grad(step > 0),
            weight(),
        );
        let features = region(site, || generator(&x, &w));
        backward_from_sum(features.matmul(&head), &[&w, &head])
    });
}

/// Only the later steps save the tensor that is written.
#[test]
fn a_write_in_a_part_that_is_frozen_at_first_is_found() {
    for policy in policies() {
        assert_steps_are_same(policy, |site, step| {
            let (x, w) = (input().detach(), weight().set_requires_grad(step > 0));
            let head = weight();
            model_is_built();
            let y = region(site, || {
                let features = after_saving(&(x.matmul(&w) + 0.5), &write_through_pointer);
                work(&features.matmul(&head))
            });
            backward_from_sum(y, &[&w, &head])
        });
    }
}

#[test]
fn a_reentrant_layer_in_a_region_runs_again_on_the_written_input() {
    let inner = fresh_site(Policy::new());
    assert_steps_are_same(Policy::new(), |site, _| {
        let (x, w) = (leaf(&[4, WIDTH]), weight());
        model_is_built();
        let y = region(site, || {
            let hidden = work(&x) + 0.5;
            write_through_pointer(&hidden);
            let layer = |w: &Tensor, x: Tensor| work(&x.matmul(w));
            let weight = Shared::new(w.shallow_clone());
            work(&call_twice(inner.lone(), weight, hidden, layer))
        });
        backward_from_sum(y, &[&x, &w])
    });
}

#[test]
fn a_checked_step_peaks_like_a_later_one() {
    let keep = |name: &str| Policy::new().keep(Keep::Operators(vec![name.into()]));
    let group = Policy::new().group(Group::Layers(4));
    let shapes = [
        (Policy::new(), 12),
        (group, 12),
        (Policy::new(), 1),
        (keep("add"), 1),
    ];
    let peaks = shapes.map(|(policy, regions)| {
        let [first, .., later] = assert_steps_are_same(policy, |site, _| {
            let (x, w) = (leaf(&[256, WIDTH]), weight());
            model_is_built();
            let blocks =
                |x| (0..12 / regions).fold(x, |x: Tensor, _| (&x + work(&x.matmul(&w))).relu());
            let y = (0..regions).fold(&x * 1.0, |x, _| region(site, || blocks(x)));
            backward_from_sum(y, &[&x, &w])
        });
        (first.peak, later.peak)
    });
    let is_close = |(first, later): &(usize, usize)| first * 100 <= later * 105;
    assert!(
        peaks.iter().all(is_close),
        "first and later peaks: {peaks:?}"
    );
}

/// A first step verifies a large tensor only now and then while its rows are read one by one.
#[test]
fn a_write_between_the_reads_of_two_rows_is_an_error_once_and_then_heals() {
    let _alone = alone();
    let site = fresh_site(Policy::new());
    let forward = || {
        let x = leaf(&[128, 1024]);
        let y = region(site, || {
            let rows = (&x * 2.0).unbind(0);
            let mut hidden = Tensor::zeros([1024], FLOAT);
            for (index, row) in rows.iter().enumerate() {
                if index == 2 {
                    write_through_pointer(row);
                }
                hidden = (hidden + row).sin();
            }
            hidden
        });
        (y, x)
    };
    let error = try_backward(&forward().0.sum(None)).unwrap_err();
    assert!(error.contains("foreign_write"), "{error}");

    let step = || {
        let (y, x) = forward();
        backward_from_sum(y, &[&x])
    };
    let run = Run::of(step);
    run.assert_equals(&Run::plain(step));
    assert!(run.replayed() > 0);
}
