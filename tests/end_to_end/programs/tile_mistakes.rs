//! Calls that cannot run once for each tile. The comments say what the compiler must say.

#![allow(dead_code)]

use tch::Tensor;
use tch_checkpoint::checkpoint;

struct Cache;

struct Mlp;

impl Mlp {
    fn forward_cached(&self, x: &Tensor, _: &mut Cache) -> Tensor {
        x.sin()
    }

    fn forward_owning(&self, x: &Tensor, mask: Tensor) -> Tensor {
        x * mask
    }

    fn forward_pair(&self, x: &Tensor) -> (Tensor, Tensor) {
        (x.sin(), x.cos())
    }

    fn forward_list(&self, all: &[Tensor]) -> Tensor {
        all[0].sin()
    }

    fn forward_mut(&mut self, x: &Tensor) -> Tensor {
        x.sin()
    }
}

struct Block {
    mlp: Mlp,
}

#[checkpoint(tile_modules = "mlp")]
impl Block {
    fn cached(&self, x: &Tensor, cache: &mut Cache) -> Tensor {
        self.mlp.forward_cached(x, cache) // uses up or changes a `&mut Cache`
    }

    fn owning(&self, x: &Tensor, mask: Tensor) -> Tensor {
        self.mlp.forward_owning(x, mask) // uses up or changes a `tch::Tensor`
    }

    fn pair(&self, x: &Tensor) -> Tensor {
        self.mlp.forward_pair(x).0 // it returns `(
    }

    fn list(&self, all: &[Tensor]) -> Tensor {
        self.mlp.forward_list(all) // its first argument is
    }

    fn changing(&mut self, x: &Tensor) -> Tensor {
        self.mlp.forward_mut(x) // layer_that_is_called_for_each_tile
    }
}
