//! Where the plain run's gradients cannot be had, backward says why, and the next step works.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tch::{Kind, Tensor};
use tch_checkpoint::{checkpoint, last_step};

use crate::support::*;

/// Expects a first line that has the region's place and each phrase, and then a good step.
#[track_caller]
fn assert_refused(output: &Tensor, line: u32, phrases: &[&str]) {
    let error = backward_error(output);
    assert!(
        error.contains(&format!("checkpoint at {}:{line}: ", file!())),
        "{error}"
    );
    assert!(
        phrases.iter().all(|phrase| error.contains(phrase)),
        "{error}"
    );
    assert_next_step_works();
}

fn assert_next_step_works() {
    let program = || {
        let (x, w) = (input(), weight());
        backward(&checkpoint(|| layer(&x, &w)), &[&x, &w])
    };
    let (plain, run) = (Run::plain(program), Run::of(program));
    run.assert_equals(&plain);
    assert!(run.replayed() > 0 && run.held < plain.held);
}

#[test]
fn a_saved_weight_changed_before_backward_is_named_by_its_shape_and_operator() {
    let _alone = alone();
    let (x, mut scale) = (input(), leaf(&[WIDTH]));
    let forward = |scale: &Tensor| work(&work(&x).atan2(scale));
    let (plain, y) = (forward(&scale), checkpoint(|| forward(&scale)));
    tch::no_grad(|| scale += 1.0);
    assert!(backward_error(&plain).contains("modified by an inplace operation"));
    // The operator may go by the name of its node in the graph.
    let error = backward_error(&y).to_lowercase();
    assert!(error.contains("[32]") && error.contains("atan2"), "{error}");
    assert_next_step_works();
}

#[test]
fn an_input_that_replay_does_not_need_may_change() {
    assert_same(|| {
        let (x, mut offset) = (input(), Tensor::ones([WIDTH], FLOAT));
        let y = checkpoint(|| work(&x) + &offset);
        offset += 1.0;
        backward(&y, &[&x])
    });
}

#[test]
fn a_saved_tensor_changed_in_place_is_refused_as_in_the_plain_run() {
    let _alone = alone();
    let x = input();
    let broken = || work(&x).exp().g_add_scalar_(1.0);
    let refusal = "modified by an inplace operation";
    assert!(backward_error(&broken()).contains(refusal));
    let (y, line) = (checkpoint(broken), line!());
    assert_refused(&y, line, &[refusal, "[64, 32]"]);
}

#[test]
fn a_panic_in_a_region_stops_the_recording() {
    let _alone = alone();
    let x = input();
    let failing = || checkpoint(|| checkpoint(|| work(&x).view([7])));
    assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
    total(&work(&x)).backward();
    assert!(
        last_step()
            .sites
            .iter()
            .all(|site| site.replayed_operators == 0)
    );
    assert_next_step_works();
}

#[test]
fn an_operator_that_fails_in_replay() {
    let _alone = alone();
    let (x, rows) = (input(), Tensor::from_slice(&[1_i64, 2]));
    let (forward, line) = (|| checkpoint(|| work(&x.index_select(0, &rows))), line!());
    total(&forward()).backward();
    let y = forward();
    // The bits of 1.0 are a very large index.
    write_through_pointer(&rows.view_dtype(Kind::Float));
    assert_refused(
        &y,
        line,
        &["libtorch failed", "out of range", "TCH_CHECKPOINT=off"],
    );
}

#[test]
fn the_first_step_catches_a_write_through_a_pointer_to_an_input() {
    let _alone = alone();
    let (x, bias) = (input(), leaf(&[WIDTH]));
    let (y, line) = (checkpoint(|| (&x + &bias).sin()), line!());
    write_through_pointer(&bias);
    assert_refused(&y, line, &["`add`", "raw pointer"]);
}

#[test]
fn a_later_step_catches_it_too() {
    let from_another_thread = |tensor: &mut Tensor| {
        let alias = tensor.shallow_clone();
        std::thread::spawn(move || write_through_pointer(&alias))
            .join()
            .unwrap();
    };
    let writes: [&dyn Fn(&mut Tensor); 2] = [
        &|tensor| write_through_pointer(tensor),
        &from_another_thread,
    ];
    let _alone = alone();
    for write in writes {
        let (x, mut bias) = (input(), leaf(&[WIDTH]));
        let (forward, line) = (|bias: &Tensor| checkpoint(|| (&x + bias).sin()), line!());
        total(&forward(&bias)).backward();
        let y = forward(&bias);
        write(&mut bias);
        assert_refused(&y, line, &["replaying `add`"]);
    }
}
