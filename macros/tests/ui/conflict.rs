use tch_checkpoint_macros::checkpoint;

#[checkpoint(every = 2, every = 3)]
fn forward_1() {}

#[checkpoint(every = 2, group = 4)]
fn forward_2() {}

#[checkpoint(budget = "1GiB", first = 2)]
fn forward_3() {}

#[checkpoint(whole, modules = "mlp")]
fn forward_4() {}

#[checkpoint(skip, every = 2)]
fn forward_5() {}

#[checkpoint(impl = "reentrant", keep = "matmul")]
fn forward_6() {}

#[checkpoint(impl = "reentrant", group = 2)]
fn forward_7() {}

#[checkpoint(impl = "reentrant", budget = "25%")]
fn forward_8() {}

#[checkpoint(impl = "reentrant", offload = "host")]
fn forward_9() {}

fn main() {}
