use tch_checkpoint_macros::{Tensors, layers, recompute, rerun, whole};

#[derive(Tensors)]
struct Borrowing<'a>(&'a str);

#[derive(Tensors)]
struct Misspelt(#[tensors(copy)] usize);

fn main() {
    layers!(0..4, every = 0);
    layers!(0..4, modules = "mlp");
    recompute!();
    rerun!(layer.forward(&x), keep = "matmul");
    rerun!(turn, &x + layer.forward(&x));
    layers!(0..4, name = "a", name = "b");
    whole!(Self, inherit = Other);
}
