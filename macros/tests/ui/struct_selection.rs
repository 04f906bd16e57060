use tch_checkpoint_macros::checkpoint;

#[checkpoint(every = 2, modules = "mlp")]
struct Layer;

fn main() {}
