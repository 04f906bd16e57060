//! Layers whose CUDA kernels differ most from the CPU's.

use tch::nn::{self, RNN};
use tch::{Kind, Tensor};

/// Short enough that attention's backward adds in one order.
pub(crate) const INPUT: [i64; 3] = [4, 64, WIDTH];
const WIDTH: i64 = 128;
const HEAD_WIDTH: i64 = 64;

pub(crate) type Layer = Box<dyn Fn(&Tensor) -> Tensor>;

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) layer: fn(&nn::Path) -> Layer,
    pub(crate) autocast: bool,
    /// The operator that CUDA must replay for the case to mean what it says.
    pub(crate) cuda_operator: &'static str,
}

pub(crate) const CASES: [Case; 6] = [
    Case {
        name: "fused dropout",
        layer: perceptron,
        autocast: false,
        cuda_operator: "native_dropout",
    },
    Case {
        name: "bf16 autocast",
        layer: perceptron,
        autocast: true,
        cuda_operator: "_to_copy",
    },
    Case {
        name: "flash attention",
        layer: attention,
        autocast: true,
        cuda_operator: "_scaled_dot_product_flash_attention",
    },
    Case {
        name: "fp32 attention",
        layer: attention,
        autocast: false,
        cuda_operator: "_scaled_dot_product_efficient_attention",
    },
    Case {
        name: "BatchNorm",
        layer: batch_norm,
        autocast: false,
        cuda_operator: "cudnn_batch_norm",
    },
    // cuDNN's own operator has hidden state, so it is kept and what surrounds it is replayed.
    Case {
        name: "LSTM with dropout",
        layer: lstm,
        autocast: false,
        cuda_operator: "native_dropout",
    },
];

fn perceptron(path: &nn::Path) -> Layer {
    let up = nn::linear(path / "up", WIDTH, 4 * WIDTH, Default::default());
    let down = nn::linear(path / "down", 4 * WIDTH, WIDTH, Default::default());
    Box::new(move |x| x + x.apply(&up).gelu("none").dropout(0.1, true).apply(&down))
}

fn attention(path: &nn::Path) -> Layer {
    let project = nn::linear(path / "project", WIDTH, 3 * WIDTH, Default::default());
    Box::new(move |x| {
        let heads = x
            .apply(&project)
            .view([INPUT[0], INPUT[1], 3, -1, HEAD_WIDTH]);
        let [query, key, value] = [0, 1, 2].map(|part| heads.select(2, part).transpose(1, 2));
        let no_mask = None::<Tensor>;
        let attended = Tensor::scaled_dot_product_attention(
            &query, &key, &value, no_mask, 0.1, true, None, false,
        );
        x + attended
            .transpose(1, 2)
            .reshape(INPUT)
            .to_kind(Kind::Float)
            .tanh()
    })
}

fn batch_norm(path: &nn::Path) -> Layer {
    let channels = INPUT[1];
    let padded = nn::ConvConfig {
        padding: 1,
        ..Default::default()
    };
    let convolution = nn::conv2d(path / "convolution", channels, channels, 3, padded);
    let norm = nn::batch_norm2d(path / "norm", channels, Default::default());
    Box::new(move |x| {
        let image = x.view([INPUT[0], channels, 8, -1]);
        x + image
            .apply(&convolution)
            .apply_t(&norm, true)
            .silu()
            .tanh()
            .view(INPUT)
    })
}

fn lstm(path: &nn::Path) -> Layer {
    let config = nn::RNNConfig {
        num_layers: 2,
        dropout: 0.1,
        train: true,
        ..Default::default()
    };
    let lstm = nn::lstm(path, WIDTH, WIDTH, config);
    Box::new(move |x| {
        // Draws between cuDNN's calls must not make it seed its dropout again.
        let noisy = x + x.empty_like().uniform_(-0.1, 0.1);
        x + lstm
            .seq(&noisy)
            .0
            .dropout(0.1, true)
            .sin()
            .gelu("none")
            .tanh()
    })
}
