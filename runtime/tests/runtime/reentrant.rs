//! A reentrant layer's second run is its first, or backward says why not.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use tch::nn::{self, OptimizerConfig};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::__private::{Site, call_twice};
use tch_checkpoint::{Policy, Shared, is_recomputing};

use crate::steps::{assert_same_or_refused, assert_steps_are_same};
use crate::support::*;

/// Calls a layer whose state is one tensor.
fn call(
    site: Site,
    state: &Tensor,
    x: Tensor,
    layer: impl Fn(&Tensor, Tensor) -> Tensor + Send + 'static,
) -> Tensor {
    call_twice(site.lone(), Shared::new(state.shallow_clone()), x, layer)
}

/// The loader draws between the layer's two masks, and once more during backward.
#[test]
fn another_thread_draws_in_the_middle_of_each_run() {
    assert_steps_are_same(Policy::new(), |site, _| {
        let (x, batches) = (input(), Shared::new(std::cell::RefCell::new(Vec::new())));
        let load = {
            let batches = batches.clone();
            move || {
                batches
                    .lock()
                    .borrow_mut()
                    .push(drawn_by_another_thread([2, 2]))
            }
        };
        let load_in_layer = load.clone();
        let y = call(site, &weight(), &x * 1.0, move |w, x| {
            let hidden = layer(&x, w);
            load_in_layer();
            layer(&hidden, w)
        });
        let mut results = backward_from_sum(y, &[&x]);
        // The plain run has no second run to draw in.
        if batches.lock().borrow().len() == 1 {
            load();
        }
        results.append(&mut batches.lock().borrow_mut());
        results
    });
}

/// With `y = dropout(x)²`, the gradient at `x = 1` is `2y`, whatever was drawn.
#[test]
fn a_loader_draws_all_the_time_and_gets_no_number_twice() {
    let _alone = alone();
    let (site, is_done) = (fresh_site(Policy::new()), AtomicBool::new(false));
    let load = || {
        let mut numbers = Vec::new();
        while !is_done.load(Ordering::Relaxed) {
            numbers
                .push(Tensor::randint(1 << 62, [1], (Kind::Int64, Device::Cpu)).int64_value(&[0]));
            std::thread::yield_now();
        }
        numbers
    };
    let step_is_right = || {
        let x = Tensor::ones([1024], FLOAT).set_requires_grad(true);
        let y = call(site, &Tensor::new(), &x * 1.0, |_, x| {
            (0..4).fold(x, |x, _| x.dropout(0.5, true)).square()
        });
        try_backward(&y.sum(Kind::Float)).is_ok() && bits(&x.grad()) == bits(&(y * 2.0))
    };
    let (numbers, is_right) = std::thread::scope(|scope| {
        let loader = scope.spawn(load);
        let trainer = scope.spawn(|| (0..200).all(|_| step_is_right())).join();
        is_done.store(true, Ordering::Relaxed);
        (loader.join().unwrap(), trainer.unwrap())
    });
    assert!(is_right, "a step's gradient is not that of its masks");
    assert_eq!(BTreeSet::from_iter(&numbers).len(), numbers.len());
}

/// Autocast casts a leaf once, and any other tensor for each product.
#[test]
fn an_input_feeds_three_products_under_autocast() {
    let inputs: [fn(&Tensor) -> Tensor; 3] =
        [|x| x * 1.0, |x| x.view([64, WIDTH]), Tensor::shallow_clone];
    for given in inputs {
        assert_steps_are_same(Policy::new(), |site, _| {
            let (x, w) = (input(), leaf(&[3, WIDTH, WIDTH]));
            let y = cpu_autocast(|| {
                call(site, &w, given(&x), |w, x| {
                    let [query, key, value] = [0, 1, 2].map(|index| x.matmul(&w.get(index)));
                    work(&(query * key + value))
                })
            });
            backward_from_sum(y, &[&x, &w])
        });
    }
}

#[test]
fn a_layer_begins_by_writing_to_its_input() {
    let beginnings: [fn(&mut Tensor, &Tensor); 2] = [|x, _| drop(x.relu_()), |x, bias| *x += bias];
    for begin in beginnings {
        assert_steps_are_same(Policy::new(), |site, _| {
            let (x, bias) = (input(), leaf(&[WIDTH]));
            let hidden = &x * 1.0;
            let y = call(site, &bias, hidden.shallow_clone(), move |bias, mut x| {
                begin(&mut x, bias);
                work(&work(&x))
            });
            let mut results = backward_from_sum(y, &[&x, &bias]);
            results.push(hidden.detach());
            results
        });
    }
}

#[test]
fn the_caller_goes_on_with_an_input_that_the_layer_wrote_to() {
    assert_same_or_refused(|site, _| {
        let (x, w) = (input(), weight());
        let hidden = &x * 1.0;
        let y = call(site, &w, hidden.shallow_clone(), |w, mut x| {
            work(&work(&x.relu_().matmul(w)))
        });
        (y + hidden, vec![x, w])
    });
}

#[test]
fn its_input_is_updated_before_backward() {
    assert_steps_are_same(Policy::new(), |site, _| {
        let (leaf, w) = (input(), weight());
        let mut x = &leaf * 1.0;
        x += call(site, &w, x.shallow_clone(), |w, x| {
            work(&(x * 0.5).matmul(w))
        });
        backward_from_sum(x, &[&leaf, &w])
    });
}

/// From the second step on, `change` comes between the two runs of a layer that adds a bias.
#[track_caller]
fn assert_change_is_noticed(is_frozen: bool, change: impl Fn(&nn::VarStore, &mut Tensor)) {
    assert_same_or_refused(|site, step| {
        let (x, store) = (input(), nn::VarStore::new(Device::Cpu));
        let mut bias = store.root().randn("bias", &[WIDTH], 0.0, 0.3);
        total(&bias.sin()).backward();
        let _ = bias.set_requires_grad(!is_frozen);
        let y = call(site, &bias, &x * 1.0, |bias, x| work(&work(&(x + bias))));
        if step > 0 {
            change(&store, &mut bias);
        }
        (y, vec![x, bias])
    });
}

#[test]
fn its_weights_are_unfrozen_between_its_runs() {
    assert_change_is_noticed(true, |_, bias| drop(bias.set_requires_grad(true)));
}

#[test]
fn adam_steps_between_its_runs() {
    assert_change_is_noticed(false, |store, _| {
        nn::Adam::default().build(store, 0.1).unwrap().step()
    });
}

#[test]
fn its_weights_change_through_their_data_between_its_runs() {
    assert_change_is_noticed(false, |store, _| {
        nn::Sgd::default().build(store, 0.1).unwrap().step()
    });
    assert_change_is_noticed(false, |_, bias| bias.set_data(&bias.detach().sin()));
}

#[test]
fn a_running_average_moves_between_its_runs() {
    assert_change_is_noticed(true, |_, average| *average *= 0.9);
}

#[test]
fn it_moves_a_running_average_after_reading_it() {
    assert_same_or_refused(|site, step| {
        let (x, average) = (input(), Tensor::zeros([WIDTH], FLOAT));
        let y = call(site, &average, &x * 1.0, move |average, x| {
            let y = work(&work(&(&x - average)));
            if step > 0 && !is_recomputing() {
                let _ = average.shallow_clone().lerp_(&x.detach().get(0), 0.1);
            }
            y
        });
        (y, vec![x])
    });
}
