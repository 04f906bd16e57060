//! A reentrant layer's second run is its first, or backward says why not.

use std::cell::{Cell, RefCell};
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
        let (x, batches) = (input(), Shared::new(RefCell::new(Vec::new())));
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

/// It gives `x`, and its gradient is `scale`.
fn with_scaled_gradient(x: &Tensor, scale: impl Fn(Tensor) -> Tensor) -> Tensor {
    x.detach() + scale(x - x.detach())
}

#[test]
fn a_cell_that_only_the_gradient_depends_on_changes_before_backward() {
    let layers: [fn(&Tensor, f64) -> Tensor; 7] = [
        |x, cell| with_scaled_gradient(x, |zero| zero * cell),
        |x, cell| with_scaled_gradient(x, |zero| zero * Tensor::from(cell)),
        |x, cell| with_scaled_gradient(x, |zero| zero * Tensor::full([4, 64, WIDTH], cell, FLOAT)),
        |x, cell| with_scaled_gradient(x, |zero| zero * x.detach().abs().lt(0.1 * cell)),
        |x, cell| with_scaled_gradient(x, |zero| zero.roll(cell as i64, 1)),
        |x, cell| with_scaled_gradient(x, |zero| zero.get(cell as i64)),
        |x, cell| with_scaled_gradient(x, |zero| if cell > 1.0 { -zero } else { zero }),
    ];
    let _alone = alone();
    for (index, layer) in layers.into_iter().enumerate() {
        let site = fresh_site(Policy::new());
        for changes in [false, false, true, false] {
            let (x, cell) = (leaf(&[4, 64, WIDTH]), Shared::new(Cell::new(1.0)));
            let y = call_twice(site.lone(), cell.clone(), &x * 1.0, move |cell, x| {
                work(&layer(&x, cell.get()))
            });
            cell.lock().set(if changes { 2.0 } else { 1.0 });
            match try_backward(&total(&y)) {
                Ok(()) => assert!(!changes, "layer {index} has a wrong gradient"),
                Err(error) => assert!(changes && error.contains("other numbers"), "{error}"),
            }
        }
    }
}

/// Each batch has a length of its own, so the layers' second runs find the wrong mask in the cache.
#[test]
fn either_run_may_fill_a_cache_that_the_other_only_reads() {
    assert_steps_are_same(Policy::new(), |site, _| {
        let cache = Shared::new(RefCell::new(Tensor::zeros([0], FLOAT)));
        let inputs = [leaf(&[200, WIDTH]), leaf(&[16, WIDTH])];
        let mut outputs = Vec::new();
        for x in &inputs {
            let mut hidden = x * 1.0;
            for _ in 0..2 {
                hidden = call_twice(site.lone(), cache.clone(), hidden, |cache, x: Tensor| {
                    if cache.borrow().size() != x.size() {
                        *cache.borrow_mut() = Tensor::ones(x.size(), FLOAT).tril(0);
                    }
                    work(&work(&(x * (&*cache.borrow() + 0.5))))
                });
            }
            outputs.push(hidden);
        }
        backward_from_sum(Tensor::cat(&outputs, 0), &[&inputs[0], &inputs[1]])
    });
}

#[test]
fn layers_copy_their_frozen_weights_into_one_buffer() {
    let _alone = alone();
    let site = fresh_site(Policy::new());
    for rows in [WIDTH, 2 * WIDTH] {
        let program = |is_shared: bool| {
            let new_buffer = || Tensor::zeros([rows, WIDTH], FLOAT);
            let (x, mut buffer) = (input(), new_buffer());
            let weights = [(); 3].map(|()| weight().detach());
            model_is_built();
            let mut hidden = &x * 1.0;
            for weight in weights {
                if !is_shared {
                    buffer = new_buffer();
                }
                let part = buffer.narrow(0, 0, WIDTH);
                hidden = call(site, &weight, hidden, move |weight, x| {
                    part.shallow_clone().copy_(weight);
                    work(&x.matmul(&part))
                });
            }
            let mut results = backward_from_sum(hidden, &[&x]);
            results.push(buffer);
            results
        };
        let (plain, shared) = (Run::plain(|| program(false)), Run::of(|| program(true)));
        shared.assert_equals(&plain);
        assert!(shared.held < plain.held);
    }
}

/// Two threads add the rows up in no fixed order, in the plain run too.
#[test]
fn a_layer_whose_threads_race_trains() {
    let _alone = alone();
    tch::set_num_threads(2);
    let site = fresh_site(Policy::new());
    for _ in 0..10 {
        let x = leaf(&[8192, WIDTH]);
        let experts = Tensor::randint(4, [8192], (Kind::Int64, Device::Cpu));
        let layer = |experts: &Tensor, x: Tensor| {
            let totals = Tensor::zeros([4, WIDTH], FLOAT);
            (totals.index_put(&[Some(experts)], &x.sin(), true) * 0.01).tanh()
        };
        let plain = Tensor::run_backward(&[total(&layer(&experts, &x * 1.0))], &[&x], false, false);
        try_backward(&total(&call(site, &experts, &x * 1.0, layer))).unwrap();
        assert!(x.grad().allclose(&plain[0], 1e-4, 0.0, false));
    }
}
