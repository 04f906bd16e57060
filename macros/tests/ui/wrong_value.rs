use tch_checkpoint_macros::checkpoint;

#[checkpoint(every = 0)]
fn forward_1() {}

#[checkpoint(every = -1)]
fn forward_2() {}

#[checkpoint(every = 1.5)]
fn forward_3() {}

#[checkpoint(every = DEPTH)]
fn forward_4() {}

#[checkpoint(every)]
fn forward_5() {}

#[checkpoint(first = "many")]
fn forward_6() {}

#[checkpoint(group = sqrt)]
fn forward_7() {}

#[checkpoint(keep = [])]
fn forward_8() {}

#[checkpoint(offload = "cpu")]
fn forward_9() {}

#[checkpoint(budget = "150%")]
fn forward_10() {}

#[checkpoint(impl = "nonreentrant")]
fn forward_11() {}

#[checkpoint(modules = "a b")]
fn forward_12() {}

#[checkpoint(whole = 2)]
fn forward_13() {}

#[checkpoint(skip = false)]
fn forward_14() {}

fn main() {}
