//! Layers whose CUDA kernels differ most from the CPU's.

use tch::nn::{self, RNN};
use tch::{Kind, Tensor};

/// Tokens in a sequence: few enough that attention's backward adds in one order.
pub const LENGTH: i64 = 64;
/// Features of a token.
pub const WIDTH: i64 = 128;
const HEAD_WIDTH: i64 = 32;
/// cuDNN's attention drops only sixteenths.
const DROPOUT: f64 = 0.125;

/// A function of `[batch, LENGTH, WIDTH]` states.
pub type Layer = Box<dyn Fn(&Tensor) -> Tensor + Send>;

pub(crate) fn perceptron(path: &nn::Path) -> Layer {
    let up = nn::linear(path / "up", WIDTH, 4 * WIDTH, Default::default());
    let down = nn::linear(path / "down", 4 * WIDTH, WIDTH, Default::default());
    Box::new(move |x| {
        x + x
            .apply(&up)
            .gelu("none")
            .dropout(DROPOUT, true)
            .apply(&down)
    })
}

pub(crate) fn rms_norm(path: &nn::Path) -> Layer {
    let (weight, rest) = (path.ones("weight", &[WIDTH]), perceptron(path));
    Box::new(move |x| rest(&x.rms_norm([WIDTH], Some(&weight), 1e-6)))
}

/// Adds tokens into a few slots, as a router does. CUDA does that with atomics, in any order.
pub(crate) fn routed(path: &nn::Path) -> Layer {
    let rest = perceptron(path);
    let slots = Tensor::arange(LENGTH, (Kind::Int64, path.device())).remainder(3);
    Box::new(move |x| {
        let sums = x.zeros_like().index_add(1, &slots, &rest(x));
        x + (sums.index_select(1, &slots) / LENGTH).tanh()
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mask {
    Causal,
    Given,
}

/// So many heads of queries share each head of keys and values.
pub(crate) fn attention(path: &nn::Path, mask: Mask, group: i64) -> Layer {
    let widths = [WIDTH, WIDTH / group, WIDTH / group];
    let project = nn::linear(
        path / "project",
        WIDTH,
        widths.iter().sum(),
        Default::default(),
    );
    let band = || Tensor::ones([LENGTH, LENGTH], (Kind::Bool, path.device())).tril(8);
    let given = (mask == Mask::Given).then(band);
    Box::new(move |x| {
        let parts = x.apply(&project).split_with_sizes(widths, -1);
        let heads = |part: usize| parts[part].unflatten(-1, [-1, HEAD_WIDTH]).transpose(1, 2);
        let attended = Tensor::scaled_dot_product_attention(
            &heads(0),
            &heads(1),
            &heads(2),
            given.as_ref(),
            DROPOUT,
            given.is_none(),
            None,
            group > 1,
        );
        x + attended
            .transpose(1, 2)
            .flatten(2, 3)
            .to_kind(Kind::Float)
            .tanh()
    })
}

/// The states become images with this many rows.
pub(crate) fn convolution(path: &nn::Path, rows: i64) -> Layer {
    let padded = nn::ConvConfig {
        padding: 1,
        ..Default::default()
    };
    let convolution = nn::conv2d(path / "convolution", LENGTH, LENGTH, 3, padded);
    let norm = nn::batch_norm2d(path / "norm", LENGTH, Default::default());
    Box::new(move |x| {
        let normed = x
            .unflatten(-1, [rows, -1])
            .apply(&convolution)
            .apply_t(&norm, true);
        x + normed.silu().tanh().flatten(2, 3)
    })
}

/// `inner_dropout` is cuDNN's own, between the two layers.
pub(crate) fn lstm(path: &nn::Path, inner_dropout: f64) -> Layer {
    let config = nn::RNNConfig {
        num_layers: 2,
        dropout: inner_dropout,
        train: true,
        // Else its gradient is transposed, which the reentrant scheme undoes with other kernels.
        batch_first: false,
        ..Default::default()
    };
    let lstm = nn::lstm(path, WIDTH, WIDTH, config);
    Box::new(move |x| {
        // Draws between cuDNN's calls must not make it seed its dropout again.
        let noisy = x + x.empty_like().uniform_(-0.1, 0.1);
        let (states, _) = lstm.seq_init(&noisy, &lstm.zero_state(LENGTH));
        x + states.dropout(DROPOUT, true).sin().gelu("none").tanh()
    })
}
