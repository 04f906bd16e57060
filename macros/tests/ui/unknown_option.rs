use tch_checkpoint_macros::checkpoint;

#[checkpoint(evry = 2)]
fn forward_1() {}

#[checkpoint(colour = "red")]
fn forward_2() {}

#[checkpoint(preserve_rng_state = false)]
fn forward_3() {}

#[checkpoint(use_reentrant = true)]
fn forward_4() {}

#[checkpoint(2)]
fn forward_5() {}

#[checkpoint(every(2))]
fn forward_6() {}

fn main() {}
