//! Writes through libtorch between forward and backward, outside any region.

use tch::nn::{self, OptimizerConfig};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::Policy;

use crate::steps::{assert_same_or_refused, assert_steps_are_same};
use crate::support::*;

/// Steps an optimiser between forward and backward, from the second step on.
#[track_caller]
fn assert_early_step_is_same(
    config: impl OptimizerConfig + Copy,
    layer: fn(&Tensor, &Tensor) -> Tensor,
) {
    assert_steps_are_same(Policy::new(), |site, step| {
        let (x, store) = (leaf(&[WIDTH, WIDTH]), nn::VarStore::new(Device::Cpu));
        let w = store.root().randn("w", &[WIDTH, WIDTH], 0.0, 0.3);
        total(&w.sin()).backward();
        let y = region(site, || work(&work(&layer(&x, &w))));
        if step > 0 {
            config.build(&store, 0.1).unwrap().step();
        }
        let mut results = backward_from_sum(y, &[&x]);
        results.extend(state(&store));
        results
    });
}

/// It writes through `.data()`, so the plain run takes the old activations and the new weight.
#[test]
fn sgd_steps_before_backward() {
    assert_early_step_is_same(nn::Sgd::default(), Tensor::matmul);
}

#[test]
fn adam_steps_a_weight_that_autograd_did_not_save() {
    assert_early_step_is_same(nn::Adam::default(), |x, w| x + w);
}

#[test]
fn a_saved_tensor_is_given_other_data() {
    for needs_gradient in [false, true] {
        assert_steps_are_same(Policy::new(), |site, _| {
            let (x, v) = (input(), input().detach());
            let mut u = input().set_requires_grad(needs_gradient);
            let y = region(site, || work(&work(&(&x * &u))));
            u.set_data(&v);
            backward_from_sum(y, &[&x, &u])
        });
    }
}

#[test]
fn the_gradient_of_a_product_is_its_factor_s_new_data() {
    let _alone = alone();
    let (x, mut u, v) = (input(), input().detach(), input().detach());
    let y = region(fresh_site(Policy::new()), || &x * &u);
    u.set_data(&v);
    y.sum(Kind::Float).backward();
    assert!(bits(&x.grad()) == bits(&v));
}

#[test]
fn a_saved_result_is_clamped_through_its_data() {
    for is_dropped in [false, true] {
        assert_same_or_refused(|site, _| {
            let w = input();
            let y = region(site, || (work(&w) - 0.45).exp());
            let _ = y.data().clamp_(0.0, 1.0);
            (if is_dropped { y * 2.0 } else { y }, vec![w])
        });
    }
}

#[test]
fn a_region_s_result_is_added_to_its_input_in_place() {
    assert_steps_are_same(Policy::new(), |site, _| {
        let leaf = input();
        let mut x = &leaf * 1.0;
        for _ in 0..3 {
            x += region(site, || work(&x));
        }
        backward_from_sum(x, &[&leaf])
    });
}

#[test]
fn layers_that_are_no_regions_write_their_rows_of_one_cache() {
    assert_steps_are_same(Policy::new().every(2), |site, _| {
        let (x, cache) = (input(), Tensor::zeros([6, 64, WIDTH], FLOAT));
        let y = (0..6).fold(&x * 1.0, |hidden, row| {
            region(site, || {
                cache.get(row).copy_(&hidden.detach());
                work(&work(
                    &(&hidden + cache.sum_dim_intlist(0, false, Kind::Float)),
                ))
            })
        });
        let mut results = backward_from_sum(y, &[&x]);
        results.push(cache);
        results
    });
}

/// A region reads a buffer that autograd does not save, and then `update` changes it.
#[track_caller]
fn assert_update_is_same(update: impl Fn(&mut Tensor)) {
    assert_steps_are_same(Policy::new(), |site, _| {
        let (x, w, mut vector) = (input(), weight(), Tensor::randn([WIDTH], FLOAT));
        let y = region(site, || {
            let norm = w.detach().mv(&vector).norm();
            work(&x.matmul(&(&w / norm)))
        });
        update(&mut vector);
        let mut results = backward_from_sum(y, &[&x, &w]);
        results.push(vector);
        results
    });
}

#[test]
fn a_spectral_norm_s_vector_is_updated() {
    assert_update_is_same(|vector| vector.copy_(&vector.sin()));
    assert_update_is_same(|vector| tch::no_grad(|| *vector *= 2.0));
    assert_update_is_same(|vector| drop(vector.get(3).fill_(9.0)));
    assert_update_is_same(|vector| drop(vector.cos().sin_out(vector)));
    assert_update_is_same(|vector| drop(vector.normal_(0.0, 1.0)));
}

#[test]
fn a_buffer_is_updated_through_its_data() {
    assert_update_is_same(|vector| drop(vector.data().g_mul_scalar_(2.0)));
    assert_update_is_same(|vector| vector.set_data(&vector.sin()));
}

#[test]
fn a_buffer_is_updated_by_another_thread() {
    assert_update_is_same(|vector| {
        let mut alias = vector.shallow_clone();
        std::thread::spawn(move || alias *= 2.0).join().unwrap();
    });
}
