//! A stack of layers whose weights are split over ranks.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Config, Policy};

use crate::support::{FLOAT, bits, fresh_site, total};

pub(super) type Bits = Vec<Option<(Vec<i64>, Vec<u8>)>>;

pub(super) const LAYERS: usize = 8;
/// Its bytes are a multiple of no number of ranks but 2 and 4, and of no alignment.
pub(super) const ODD: [i64; 2] = [1031, 33];
const INNER: i64 = 24;

pub(super) fn distributed() -> Policy {
    Policy::new().distribute_saved_activations(true)
}

pub(super) fn plain<T>(program: impl FnOnce() -> T) -> T {
    Config::off().scope(program).unwrap()
}

/// Numbers that depend only on `seed`, since threads share the generator.
pub(super) fn numbers(shape: &[i64], seed: usize) -> Tensor {
    let steps = Tensor::arange(shape.iter().product::<i64>(), FLOAT);
    ((steps * (0.7 + seed as f64)).sin() * 0.3)
        .view(shape)
        .set_requires_grad(true)
}

/// How a layer's part on one rank begins and ends.
pub(super) trait Collectives {
    fn enter(&self, tensor: &Tensor) -> Tensor;
    fn sum(&self, tensor: Tensor) -> Tensor;
}

pub(super) struct Model<'a> {
    ranks: &'a dyn Collectives,
    pub(super) input: Tensor,
    weights: Vec<[Tensor; 2]>,
    /// How many collectives each layer has.
    halves: usize,
    pub(super) site: Site,
}

impl<'a> Model<'a> {
    pub(super) fn new(
        (ranks, rank): (&'a dyn Collectives, usize),
        shape: [i64; 2],
        halves: usize,
        policy: Policy,
    ) -> Self {
        let pair = |half| {
            [[shape[1], INNER], [INNER, shape[1]]].map(|it| numbers(&it, 1 + rank + 8 * half))
        };
        Self {
            ranks,
            input: numbers(&shape, 0),
            weights: (0..LAYERS * halves).map(pair).collect(),
            halves,
            site: fresh_site(policy),
        }
    }

    pub(super) fn half(&self, x: &Tensor, [up, down]: &[Tensor; 2]) -> Tensor {
        let normed = x.layer_norm(&x.size()[1..], None::<Tensor>, None, 1e-5, false);
        let inner = self.ranks.enter(&normed).matmul(up).gelu("none");
        x + self.ranks.sum(inner.matmul(down))
    }

    /// `between` gets each layer's number and input, outside the regions.
    pub(super) fn forward_with(&self, mut between: impl FnMut(usize, Tensor) -> Tensor) -> Tensor {
        let mut x = &self.input + 0.5;
        let layers = self.site.layers(self.weights.chunks(self.halves));
        for (number, (turn, halves)) in layers.enumerate() {
            x = between(number, x);
            let layer = || (halves.iter()).fold(x.shallow_clone(), |x, it| self.half(&x, it));
            x = turn.begin().end(layer());
        }
        x
    }

    /// It saves nothing outside the regions.
    pub(super) fn loss(&self) -> Tensor {
        self.forward_with(|_, x| x).sum(Kind::Float)
    }

    pub(super) fn leaves(&self) -> Vec<&Tensor> {
        (self.weights.iter().flatten().chain([&self.input])).collect()
    }

    /// Takes the gradients that backward has left.
    pub(super) fn gradients(&self) -> Bits {
        let take = |leaf: &&Tensor| {
            let gradient = bits(&leaf.grad());
            leaf.shallow_clone().zero_grad();
            gradient
        };
        self.leaves().iter().map(take).collect()
    }

    pub(super) fn step(&self) -> Bits {
        total(&self.forward_with(|_, x| x)).backward();
        self.gradients()
    }
}

pub(super) fn bytes_of(shape: [i64; 2]) -> usize {
    (shape[0] * shape[1]) as usize * size_of::<f32>()
}

#[track_caller]
pub(super) fn assert_within_a_tenth(bytes: usize, expected: usize) {
    assert!(
        10 * bytes.abs_diff(expected) <= expected,
        "{bytes} bytes, not {expected}"
    );
}

/// The bytes that this thread's last step held, by its report.
pub(super) fn reported() -> usize {
    let sites = tch_checkpoint::last_step().sites;
    sites.iter().map(|site| site.held_bytes).sum()
}
