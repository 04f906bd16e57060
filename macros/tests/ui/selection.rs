use tch_checkpoint_macros::checkpoint;

struct Tensor;

struct Linear;

impl Linear {
    #[checkpoint(impl = "reentrant")]
    fn forward(&self, x: Tensor) -> Tensor {
        x
    }
}

struct Layer {
    self_attention: Linear,
    mlp: Linear,
}

#[checkpoint(modules = "attention, mlp")]
impl Layer {
    fn forward(&self, x: Tensor) -> Tensor {
        self.mlp.forward(self.self_attention.forward(x))
    }
}

#[checkpoint(keep = "matmul")]
impl Layer {
    #[checkpoint(impl = "reentrant")]
    fn forward_twice(&self, x: Tensor) -> Tensor {
        self.forward(self.forward(x))
    }
}

fn main() {}
