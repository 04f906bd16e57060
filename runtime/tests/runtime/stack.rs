//! A stack of small transformer-like layers, run through the calls that generated code makes.

use tch::{Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Config, Policy};

use crate::support::*;

pub(crate) struct Attention([Tensor; 2]);
pub(crate) struct Mlp([Tensor; 2]);

impl Attention {
    pub(crate) fn forward(&self, x: &Tensor) -> Tensor {
        let query = x.matmul(&self.0[0]).unsqueeze(0);
        let scores = query
            .bmm(&x.tr().unsqueeze(0))
            .softmax(-1, Kind::Float)
            .dropout(0.1, true);
        scores.bmm(&query).squeeze_dim(0).matmul(&self.0[1])
    }
}

impl Mlp {
    pub(crate) fn forward(&self, x: &Tensor) -> Tensor {
        work(&x.matmul(&self.0[0])).matmul(&self.0[1]).tanh()
    }
}

pub(crate) struct Block {
    pub(crate) attention: Attention,
    pub(crate) mlp: Mlp,
    path: &'static str,
}

impl Block {
    fn new(path: &'static str) -> Self {
        Self {
            attention: Attention([weight(), weight()]),
            mlp: Mlp([weight(), weight()]),
            path,
        }
    }

    pub(crate) fn forward(&self, x: &Tensor) -> Tensor {
        let x =
            x + self
                .attention
                .forward(&x.layer_norm([WIDTH], None::<Tensor>, None, 1e-5, false));
        &x + self.mlp.forward(&x)
    }

    /// The same, with a site for each of its two parts.
    pub(crate) fn forward_by_parts(&self, x: &Tensor) -> Tensor {
        let part = |label, layer_type| {
            Site::new(self.path, label, &[])
                .lone()
                .of_type(layer_type)
                .begin()
        };
        let normal = x.layer_norm([WIDTH], None::<Tensor>, None, 1e-5, false);
        let x = x + part("self_attention", "app::Attention").end(self.attention.forward(&normal));
        &x + part("mlp", "&app::Mlp").end(self.mlp.forward(&x))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Stack {
    pub(crate) depth: usize,
    pub(crate) tokens: i64,
    pub(crate) block: fn(&Block, &Tensor) -> Tensor,
    /// The paths of the stack's sites and of a block's.
    pub(crate) paths: [&'static str; 2],
}

impl Stack {
    /// A stack whose sites have had no step yet.
    pub(crate) fn small() -> Self {
        Self {
            depth: 6,
            tokens: 64,
            block: Block::forward,
            paths: ["Stack::forward", "Block::forward"].map(fresh_path),
        }
    }

    /// One step. The weights and the input are left out of the bytes held.
    pub(crate) fn step(self) -> Vec<Tensor> {
        let blocks: Vec<_> = (0..self.depth).map(|_| Block::new(self.paths[1])).collect();
        let x = leaf(&[self.tokens, WIDTH]);
        model_is_built();
        let mut hidden = &x * 1.0;
        for (turn, block) in Site::new(self.paths[0], "blocks", &[]).layers(&blocks) {
            hidden = turn
                .of_type("app::Block")
                .begin()
                .end((self.block)(block, &hidden));
        }
        let loss = hidden.sum(Kind::Float);
        drop(hidden);
        forward_is_done();
        loss.backward();
        let weights = blocks
            .iter()
            .flat_map(|block| block.attention.0.iter().chain(&block.mlp.0));
        weights.chain([&x]).map(Tensor::grad).collect()
    }

    /// A step under a policy, which must equal the plain run and hold less.
    #[track_caller]
    pub(crate) fn under(self, policy: Policy) -> Run {
        self.configured(&Config::new(policy))
    }

    #[track_caller]
    pub(crate) fn configured(self, config: &Config) -> Run {
        config.scope(|| assert_same(|| self.step())).unwrap()
    }
}
