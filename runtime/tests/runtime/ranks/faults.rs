//! Each fault gives every rank an error that names the cause. The communicator has the deadline.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use tch::{TchError, Tensor};
use tch_checkpoint::{TensorParallelGroup, set_tensor_parallel_group};

use super::model::{Model, distributed, numbers, plain};
use super::threads::{Rank, on_threads, on_threads_with_no_group, write};
use crate::support::{backward_error, fresh_site, region, work};

const SHAPE: [i64; 2] = [64, 33];

#[track_caller]
fn assert_names(error: &str, cause: &str) {
    assert!(
        error.contains(cause) && error.contains("checkpoint at "),
        "{error}"
    );
}

fn error_of(model: &Model<'_>) -> String {
    backward_error(&model.forward_with(|_, x| x))
}

#[test]
fn no_group_is_installed() {
    on_threads_with_no_group(2, |rank| {
        let model = rank.model(SHAPE, 1, distributed());
        assert_names(&error_of(&model), "call `set_tensor_parallel_group`");
        set_tensor_parallel_group(rank.clone());
        assert!(plain(|| model.step()) == model.step());
    });
}

#[test]
fn one_element_of_an_input_differs_on_a_later_step() {
    on_threads(3, |rank| {
        let model = rank.model(SHAPE, 1, distributed());
        let expected = plain(|| model.step());
        assert!(model.step() == expected);
        // In the first rank's part, the last one's, and the bytes that are in none.
        for element in [0, 2000, 64 * 33 - 1] {
            let mut nudge = model.input.zeros_like();
            if rank.rank == 2 {
                nudge = nudge.put(
                    &Tensor::from_slice(&[element as i64]),
                    &Tensor::from(0.001f32),
                    false,
                );
            }
            let output = model.forward_with(|layer, x| if layer == 5 { x + &nudge } else { x });
            assert_names(&backward_error(&output), "differ between ranks 0 and 2");
        }
        model.gradients();
        assert!(model.step() == expected, "the ranks are still in step");
    });
}

#[test]
fn inputs_have_unequal_sizes_or_numbers() {
    on_threads(3, |rank| {
        let site = fresh_site(distributed());
        let input = |rows| numbers(&[rows, 32], 0) + 1.0;
        let x = input(if rank.rank == 1 { 9 } else { 8 });
        let error = backward_error(&region(site, || work(&x)));
        assert_names(
            &error,
            "unequal sizes: 1024 bytes in 1 tensor on rank 0, and 1152 bytes in 1 tensor on rank 1",
        );

        let (x, weight) = (input(8), numbers(&[8, 32], 1));
        let x = if rank.rank == 2 { x.detach() } else { x };
        let error = backward_error(&region(site, || work(&(&x * &weight))));
        assert_names(&error, "0 bytes in 0 tensors on rank 2");
    });
}

#[test]
fn a_rank_dies_or_hangs() {
    for (hangs, cause) in [
        (false, "channel is empty and sending half is closed"),
        (true, "timed out"),
    ] {
        let others_are_done = Barrier::new(3);
        on_threads_with_no_group(3, |rank| {
            set_tensor_parallel_group(rank.clone());
            let model = rank.model(SHAPE, 1, distributed());
            let output = model.forward_with(|_, x| x);
            if hangs {
                *rank.timeout.lock().unwrap() = Duration::from_millis(200);
            }
            if rank.rank != 1 {
                let error = backward_error(&output);
                assert_names(&error, "another rank has died, hangs");
                assert_names(&error, cause);
            }
            if hangs {
                others_are_done.wait();
            }
        });
    }
}

#[test]
fn an_error_of_one_rank_comes_after_the_gather() {
    let succeeded = on_threads(2, |rank| {
        let mut x = numbers(&SHAPE, 0) + 1.0;
        let loss = region(fresh_site(distributed()), || x.sin()).sum(None);
        if rank.rank == 1 {
            x += 1.0;
        }
        loss.f_backward().is_ok()
    });
    assert_eq!(succeeded, [true, false]);
}

/// A wrapper with a mistake in it.
struct Faulty(Arc<Rank>, &'static str);

impl TensorParallelGroup for Faulty {
    fn rank(&self) -> usize {
        match self.1 {
            "counts from 1" => self.0.size(),
            "swaps the ranks" => 1 - self.0.rank,
            _ => self.0.rank,
        }
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn all_gather(&self, whole: &Tensor, shard: &Tensor) -> Result<(), TchError> {
        self.0.all_gather(whole, shard)?;
        assert!(self.1 != "panics", "out of buffers");
        if self.1 == "loses large messages" && whole.numel() > 1000 {
            write(whole, &vec![0; whole.numel()]);
        }
        Ok(())
    }
}

#[test]
fn the_group_itself_is_wrong() {
    for (mistake, cause) in [
        ("counts from 1", "this is rank 2 of 2"),
        ("swaps the ranks", "in the order of the ranks"),
        ("loses large messages", "other bytes than the ranks sent"),
        ("panics", "out of buffers"),
    ] {
        on_threads_with_no_group(2, |rank| {
            set_tensor_parallel_group(Faulty(rank.clone(), mistake));
            let error = error_of(&rank.model(SHAPE, 1, distributed()));
            assert!(error.contains(cause), "{mistake}: {error}");
        });
    }
}
