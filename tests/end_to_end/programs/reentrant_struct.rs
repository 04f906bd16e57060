//! A struct attribute that the reentrant scheme cannot follow.

use tch::{Tensor, nn};
use tch_checkpoint::{Shared, checkpoint};

#[checkpoint(keep = "matmul")]
struct Model(Vec<Shared<nn::Linear>>);

#[checkpoint(impl = "reentrant")]
impl Model {
    fn forward(&self, x: Tensor) -> Tensor {
        self.0.iter().fold(x, |x, layer| x.apply(layer))
    }
}

fn main() {
    Model(Vec::new()).forward(Tensor::new()).print();
}
