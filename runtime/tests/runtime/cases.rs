//! Situations that models really meet. Each must equal the plain run bit for bit.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use tch::nn::{self, Module, ModuleT, RNN};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Mode, checkpoint, last_step, set_mode};

use crate::support::*;

#[test]
fn frozen_input_with_trainable_weights() {
    assert_same(|| {
        let (x, w) = (input().detach(), weight());
        backward(&checkpoint(|| layer(&x, &w)), &[&w])
    });
}

#[test]
fn dropout_in_each_float_type_and_at_odd_sizes() {
    let kinds = [Kind::Float, Kind::Double, Kind::Half, Kind::BFloat16];
    for kind in kinds.into_iter().filter(|kind| is_computable(*kind)) {
        for length in [700, 2048, 10_001] {
            let run = assert_same(|| {
                let x = leaf(&[length]);
                backward(
                    &checkpoint(|| work(&work(&x.to_kind(kind)).dropout(0.3, true))),
                    &[&x],
                )
            });
            assert_eq!(run.replays_of("bernoulli_"), 0, "masks are kept as bits");
            assert_eq!(run.replays_of("div_"), 0, "with their scale");
        }
    }
}

#[test]
fn a_mask_divided_in_any_way() {
    let divisions: [fn(&mut Tensor); 7] = [
        |mask| *mask /= -0.5,
        |mask| *mask /= 0.0,
        |mask| *mask /= f64::INFINITY,
        |mask| *mask /= Tensor::from(0.3_f32),
        |mask| *mask /= Tensor::linspace(1.0, 2.0, WIDTH, FLOAT),
        |mask| drop(mask.narrow(0, 0, 40).g_div_scalar_(0.5)),
        |mask| drop(mask.g_div_scalar_(0.7).g_div_scalar_mode_(0.4, "floor")),
    ];
    for divide in divisions {
        assert_same(|| {
            let x = input();
            let y = checkpoint(|| {
                let mut mask = x.empty_like().bernoulli_float_(0.6);
                let undivided = &mask + 1.0;
                divide(&mut mask);
                work(&x) * undivided * mask
            });
            backward(&y, &[&x])
        });
    }
}

#[test]
fn other_random_operators() {
    let run = assert_same(|| {
        let x = input();
        let y = checkpoint(|| {
            let noise =
                x.empty_like().normal_(0.0, 1.0) * x.rand_like() * x.sigmoid().detach().bernoulli();
            work(
                &(work(&x) * noise)
                    .alpha_dropout(0.2, true)
                    .native_dropout(0.1, true)
                    .0,
            )
        });
        backward(&y, &[&x])
    });
    assert_eq!(
        (run.replays_of("normal_"), run.replays_of("bernoulli")),
        (1, 1)
    );
}

#[test]
fn manual_seed_inside_a_region() {
    assert_same(|| {
        let (x, w) = (input(), weight());
        let y = checkpoint(|| {
            let before = layer(&x, &w) * x.empty_like().uniform_(0.0, 1.0);
            tch::manual_seed(99);
            layer(&before, &w) * x.empty_like().uniform_(0.0, 1.0)
        });
        backward(&y, &[&x, &w])
    });
}

fn normalise(store: &nn::VarStore) -> impl Fn(&Tensor) -> Tensor {
    let batch = nn::batch_norm2d(store.root() / "batch", 4, Default::default());
    let (mean, variance) = (
        store.root().zeros_no_train("mean", &[4]),
        store.root().ones_no_train("var", &[4]),
    );
    move |x| {
        let x = work(&batch.forward_t(&work(x), true));
        work(&x.instance_norm(
            None,
            None,
            Some(&mean),
            Some(&variance),
            true,
            0.1,
            1e-5,
            false,
        ))
    }
}

#[test]
fn normalisation_statistics_are_updated_once() {
    assert_same(|| {
        let (store, x) = (nn::VarStore::new(Device::Cpu), leaf(&[8, 4, 8, 8]));
        let block = normalise(&store);
        let y = checkpoint(|| block(&x));
        let mut results = backward(&checkpoint(|| block(&y)), &[&x]);
        results.extend(state(&store));
        results
    });
}

#[test]
fn normalisation_statistics_are_updated_without_backward() {
    let _alone = alone();
    let program = || {
        let (store, x) = (nn::VarStore::new(Device::Cpu), leaf(&[8, 4, 8, 8]));
        let block = normalise(&store);
        let _y = checkpoint(|| block(&x));
        forward_is_done();
        state(&store)
    };
    let (plain, run) = (Run::plain(program), Run::of(program));
    run.assert_equals(&plain);
    assert!(run.held < plain.held / 2);
}

#[test]
fn statistics_read_in_a_region_and_updated_after_it() {
    assert_same(|| {
        let (store, x) = (nn::VarStore::new(Device::Cpu), leaf(&[8, 4, 8, 8]));
        let norm = nn::batch_norm2d(store.root(), 4, Default::default());
        let y = checkpoint(|| work(&norm.forward_t(&x, false)));
        backward(&norm.forward_t(&y, true), &[&x])
    });
}

#[test]
fn autocast_with_one_weight_in_two_regions() {
    assert_same(|| {
        let (x, w) = (input(), weight());
        let y = cpu_autocast(|| {
            let hidden = checkpoint(|| work(&x.matmul(&w)));
            checkpoint(|| work(&hidden.matmul(&w)))
        });
        assert_eq!(y.kind(), Kind::BFloat16);
        backward(&y, &[&x, &w])
    });
}

#[test]
fn a_cache_and_a_counter_are_updated_once() {
    assert_same(|| {
        let (x, w) = (input(), weight());
        let (mut cache, mut counter, calls) = (
            vec![input().detach()],
            Tensor::zeros([1], FLOAT),
            Cell::new(0),
        );
        let mut y = x.shallow_clone();
        for _ in 0..2 {
            y = checkpoint(|| {
                calls.set(calls.get() + 1);
                counter += 1.0;
                cache.push(y.matmul(&w));
                let keys = Tensor::cat(&cache, 0);
                work(&(y.matmul(&keys.tr()) + &counter))
                    .softmax(-1, Kind::Float)
                    .matmul(&keys)
            });
        }
        let mut results = backward(&y, &[&x, &w]);
        assert_eq!(
            (calls.get(), cache.len(), counter.double_value(&[0])),
            (2, 3, 2.0)
        );
        results.push(counter);
        results
    });
}

#[test]
fn a_shared_layer_and_a_tensor_passed_to_every_layer() {
    assert_same(|| {
        let (x, w) = (input(), weight());
        let (mut hidden, bias) = checkpoint(|| (layer(&x, &w), work(&x)));
        for _ in 0..3 {
            hidden = checkpoint(|| layer(&(&hidden * &bias), &w));
        }
        backward(&hidden, &[&x, &w])
    });
}

#[test]
fn any_kind_of_result() {
    struct Output {
        hidden: Tensor,
        unused: Option<Tensor>,
    }
    assert_same(|| {
        let (x, w) = (input(), weight());
        let output = checkpoint(|| {
            Ok::<_, String>((
                Output {
                    hidden: layer(&x, &w),
                    unused: Some(work(&x)),
                },
                3,
            ))
        });
        let (Output { hidden, unused }, count) = output.unwrap();
        let mut escaped = None;
        checkpoint(|| escaped = Some(work(&hidden)));
        assert!(unused.is_some() && count == 3);
        backward(&escaped.unwrap(), &[&x, &w])
    });
}

#[test]
fn tensors_from_slices_and_blobs() {
    assert_same(|| {
        let x = input();
        let y = checkpoint(|| {
            let mut numbers: Vec<f32> = (0..WIDTH).map(|number| number as f32 / 9.0).collect();
            // SAFETY: the numbers outlive the tensor, which is not saved: a sum saves nothing.
            let borrowed = unsafe {
                Tensor::from_blob(
                    numbers.as_ptr().cast(),
                    &[WIDTH],
                    &[1],
                    Kind::Float,
                    Device::Cpu,
                )
            };
            let y = work(&(work(&(&x + Tensor::from_slice(&numbers))) + borrowed));
            numbers.fill(f32::NAN);
            let filled = x.empty_like().fill_(0.5).detach();
            let blank = Tensor::empty([1], FLOAT);
            // SAFETY: the tensor has one element of this type.
            unsafe { blank.data_ptr().cast::<f32>().write(0.25) };
            work(&(y + filled + blank))
        });
        backward(&y, &[&x])
    });
}

#[test]
fn no_grad_and_detach_inside_a_region() {
    assert_same(|| {
        let (x, w) = (input(), weight());
        let y = checkpoint(|| {
            let scale = tch::no_grad(|| layer(&x, &w));
            work(&(work(&x) * scale * work(&x).detach()))
        });
        backward(&y, &[&x, &w])
    });
}

#[test]
fn without_grad_mode_or_when_off_the_closure_is_only_called() {
    let _alone = alone();
    let x = input();
    let expected = bits(&work(&x));
    let y = tch::no_grad(|| checkpoint(|| work(&x)));
    assert!(!y.requires_grad() && bits(&y) == expected);
    set_mode(Mode::Off);
    total(&checkpoint(|| work(&x))).backward();
    assert!(last_step().sites.is_empty());
    set_mode(Mode::On);
    total(&checkpoint(|| work(&x))).backward();
    assert_eq!(last_step().sites[0].regions, 1);
}

#[test]
fn run_backward_and_double_backward() {
    assert_same(|| {
        let (x, w) = (input(), weight());
        let loss = total(&checkpoint(|| layer(&layer(&x, &w), &w)));
        forward_is_done();
        let gradient = Tensor::run_backward(&[&loss], &[&x], true, true).remove(0);
        backward(&gradient.square(), &[&x, &w])
    });
}

#[test]
fn a_gradient_taken_inside_a_region() {
    assert_same(|| {
        let (x, w) = (input(), weight());
        let y = checkpoint(|| {
            let energy = total(&layer(&x, &w));
            let force = Tensor::run_backward(&[energy], &[&x], true, true).remove(0);
            (0..4).fold(force, |hidden, _| layer(&hidden, &w))
        });
        backward(&y, &[&x, &w])
    });
}

#[test]
fn backward_twice_and_accumulation() {
    assert_same(|| {
        let (x, w) = (input(), weight());
        let outputs = [(); 3].map(|()| checkpoint(|| layer(&layer(&x, &w), &w)));
        forward_is_done();
        let mut results = Tensor::run_backward(&[total(&outputs[0])], &[&x, &w], true, false);
        total(&outputs[1]).backward();
        results.extend(backward(&(&outputs[0] + &outputs[2]), &[&x, &w]));
        results
    });
}

#[test]
fn nested_regions_replay_each_operator_once() {
    let run = assert_same(|| {
        let (x, w) = (input(), weight());
        let y = checkpoint(|| {
            let hidden = (0..3).fold(layer(&x, &w), |hidden, _| checkpoint(|| layer(&hidden, &w)));
            layer(&hidden, &w)
        });
        backward(&y, &[&x, &w])
    });
    assert_eq!(run.replays_of("mm"), 5);
}

#[test]
fn routing_over_tied_scores_with_an_idle_expert() {
    assert_same(|| {
        let (x, experts) = (input(), [(); 4].map(|()| weight()));
        let y = checkpoint(|| {
            let scores = (x.narrow(1, 0, 4) * 0.0 + Tensor::from_slice(&[1_f32, 1.0, 1.0, -9.0]))
                .softmax(-1, Kind::Float);
            let (gates, chosen) = scores.topk(2, -1, true, true);
            let mut mixed = x.zeros_like();
            for (index, expert) in experts.iter().enumerate() {
                let places = chosen.eq(index as i64).nonzero();
                let (tokens, ranks) = (places.select(1, 0), places.select(1, 1));
                let gate = gates.index(&[Some(&tokens), Some(&ranks)]).unsqueeze(1);
                let _ = mixed.index_add_(
                    0,
                    &tokens,
                    &(work(&x.index_select(0, &tokens).matmul(expert)) * gate),
                );
            }
            work(&mixed)
        });
        backward(
            &y,
            &[&x, &experts[0], &experts[1], &experts[2], &experts[3]],
        )
    });
}

#[test]
fn recurrent_convolutional_and_attention_layers() {
    assert_same(|| {
        let (store, x) = (nn::VarStore::new(Device::Cpu), leaf(&[4, 16, WIDTH]));
        let lstm = nn::lstm(
            store.root() / "lstm",
            WIDTH,
            WIDTH,
            nn::RNNConfig {
                num_layers: 2,
                dropout: 0.2,
                ..Default::default()
            },
        );
        let conv = nn::conv1d(
            store.root() / "conv",
            16,
            16,
            3,
            nn::ConvConfig {
                padding: 1,
                ..Default::default()
            },
        );
        let y = checkpoint(|| {
            // In so old a libtorch, the plain run's own LSTM gives other gradients each time.
            let states = match is_computable(Kind::Half) {
                true => lstm.seq(&work(&x)).0,
                false => work(&x),
            };
            let hidden = conv.forward(&states).relu_().view([4, 2, 8, WIDTH]);
            work(
                &hidden
                    .matmul(&hidden.transpose(2, 3))
                    .softmax(-1, Kind::Float)
                    .matmul(&hidden),
            )
        });
        let mut results = backward(&y, &[&x]);
        results.extend(state(&store));
        results
    });
}

/// With `y = (x * noise)²`, the gradient at `x = 1` is `2y`, whatever was drawn.
#[test]
fn threads_train_with_dropout_while_a_loader_draws() {
    let _alone = alone();
    let is_done = AtomicBool::new(false);
    let train = || {
        for _ in 0..200 {
            let x = Tensor::ones([4096], FLOAT).set_requires_grad(true);
            let y = checkpoint(|| (x.dropout(0.5, true) * x.empty_like().random_to_(4)).square());
            y.sum(Kind::Float).backward();
            assert_eq!(bits(&x.grad()), bits(&(y * 2.0)));
            assert_eq!(last_step().sites[0].replayed_by_name["random_"], 1);
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                drop(Tensor::rand([64], FLOAT));
                std::thread::yield_now();
            }
        });
        let outcomes = [scope.spawn(train), scope.spawn(train)].map(|trainer| trainer.join());
        is_done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
}

#[test]
fn backward_on_another_thread() {
    let _alone = alone();
    let program = || {
        let (x, w) = (input(), weight());
        let loss = total(&checkpoint(|| layer(&x, &w)));
        forward_is_done();
        let worker = std::thread::spawn(move || {
            loss.backward();
            last_step()
                .sites
                .iter()
                .map(|site| site.replayed_operators)
                .sum::<usize>()
        });
        (
            vec![x.shallow_clone(), w.shallow_clone()],
            worker.join().unwrap(),
        )
    };
    let replayed = Cell::new(0);
    let gradients = || {
        let (leaves, count) = program();
        replayed.set(count);
        leaves.iter().map(Tensor::grad).collect()
    };
    let (plain, run) = (Run::plain(gradients), Run::of(gradients));
    run.assert_equals(&plain);
    assert!(replayed.get() > 0 && run.held < plain.held);
}
