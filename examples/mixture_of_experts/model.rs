//! A transformer block whose feed-forward network is a mixture of experts.

use tch::Tensor;
use tch::nn::{LayerNorm, Linear, ModuleT, Path};
use tch_checkpoint::checkpoint;
use tch_checkpoint_examples::transformer::{FeedForward, SelfAttention, layer_norm, linear};

const EXPERTS: i64 = 8;
const EXPERTS_PER_TOKEN: i64 = 2;

#[derive(Debug)]
pub(crate) struct Block {
    attention_norm: LayerNorm,
    attention: SelfAttention,
    mixture_norm: LayerNorm,
    mixture: MixtureOfExperts,
}

impl Block {
    pub(crate) fn new(path: &Path, width: i64) -> Self {
        Self {
            attention_norm: layer_norm(path / "attention_norm", width),
            attention: SelfAttention::new(&(path / "attention"), width, 4),
            mixture_norm: layer_norm(path / "mixture_norm", width),
            mixture: MixtureOfExperts::new(&(path / "mixture"), width),
        }
    }
}

#[checkpoint(modules = ["attention", "mixture"])]
impl ModuleT for Block {
    fn forward_t(&self, hidden: &Tensor, train: bool) -> Tensor {
        let normed = hidden.apply(&self.attention_norm);
        let hidden = hidden + self.attention.forward_t(&normed, train);
        let normed = hidden.apply(&self.mixture_norm);
        hidden + self.mixture.forward_t(&normed, train)
    }
}

/// Sends each token to the experts that score highest, and sums their answers by score.
#[derive(Debug)]
struct MixtureOfExperts {
    router: Linear,
    experts: Vec<FeedForward>,
}

impl MixtureOfExperts {
    fn new(path: &Path, width: i64) -> Self {
        let expert = |index| FeedForward::new(&(path / index), width);
        Self {
            router: linear(path / "router", width, EXPERTS),
            experts: (0..EXPERTS).map(expert).collect(),
        }
    }
}

impl ModuleT for MixtureOfExperts {
    fn forward_t(&self, hidden: &Tensor, train: bool) -> Tensor {
        let tokens = hidden.flatten(0, 1);
        let scores = tokens.apply(&self.router).softmax(-1, None);
        let (_, chosen) = scores.topk(EXPERTS_PER_TOKEN, -1, true, true);
        let mut mixed = tokens.zeros_like();
        for (index, expert) in (0..).zip(&self.experts) {
            let rows = chosen.eq(index).nonzero().select(1, 0);
            let answers = tokens.index_select(0, &rows).apply_t(expert, train);
            let weights = scores.narrow(1, index, 1).index_select(0, &rows);
            mixed = mixed.index_add(0, &rows, &(answers * weights));
        }
        mixed.view_as(hidden)
    }
}
