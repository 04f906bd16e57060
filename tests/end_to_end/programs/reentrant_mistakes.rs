//! Code that the reentrant scheme cannot take.

#![allow(dead_code)]

use tch::Tensor;
use tch_checkpoint::{Shared, Tensors, checkpoint};

struct Layer;
struct Cache(Tensor);

impl Layer {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.relu()
    }

    fn forward_with<T>(&self, x: &Tensor, _: T) -> Tensor {
        x.relu()
    }

    fn forward_to_cache(&self, x: &Tensor) -> Cache {
        Cache(x.relu())
    }
}

#[checkpoint(impl = "reentrant")]
fn mistakes(
    plain: &[Layer],
    shared: &[Shared<Layer>],
    x: &Tensor,
    cache: &Cache,
    sum: &mut Tensor,
) {
    plain[0].forward(x);
    shared[0].lock().forward_with(x, cache);
    shared[0].lock().forward_with(x, sum);
    shared[0].lock().forward_to_cache(x);
}

#[derive(Tensors)]
struct Output(Tensor, Cache);

fn main() {}
