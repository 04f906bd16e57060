//! ResNet-50, with each bottleneck block as a layer.

use tch::nn::{self, BatchNorm, Conv2D, ConvConfig, ModuleT, Path};
use tch::{Kind, Tensor};

use super::{Body, Layer};

/// Each stage's inner channels and its number of blocks.
const STAGES: [(i64, usize); 4] = [(64, 3), (128, 4), (256, 6), (512, 3)];

pub(super) fn resnet50(root: &Path, batch: i64, side: i64) -> Body {
    let input = Tensor::randn([batch, 3, side, side], (Kind::Float, root.device()));
    let first = ConvNorm::new(&(root / "stem" / "first"), [3, 64], 7, 2);
    let stem = nn::func_t(move |images, train| {
        let features = images.apply_t(&first, train).relu_();
        features.max_pool2d([3, 3], [2, 2], [1, 1], [1, 1], false)
    });
    let mut layers: Vec<Layer> = Vec::new();
    let mut channels = 64;
    for (stage, (inner, blocks)) in STAGES.into_iter().enumerate() {
        for block in 0..blocks {
            let stride = if stage > 0 && block == 0 { 2 } else { 1 };
            let path = root / "layers" / layers.len();
            layers.push(Box::new(Bottleneck::new(&path, channels, inner, stride)));
            channels = 4 * inner;
        }
    }
    Body {
        input,
        stem: Box::new(stem),
        layers,
        pooled: &[2, 3],
        features: channels,
    }
}

#[derive(Debug)]
struct Bottleneck {
    narrow: ConvNorm,
    spatial: ConvNorm,
    widen: ConvNorm,
    shortcut: Option<ConvNorm>,
}

impl Bottleneck {
    fn new(path: &Path, inputs: i64, inner: i64, stride: i64) -> Self {
        let outputs = 4 * inner;
        let shortcut = || ConvNorm::new(&(path / "shortcut"), [inputs, outputs], 1, stride);
        Self {
            narrow: ConvNorm::new(&(path / "narrow"), [inputs, inner], 1, 1),
            spatial: ConvNorm::new(&(path / "spatial"), [inner, inner], 3, stride),
            widen: ConvNorm::new(&(path / "widen"), [inner, outputs], 1, 1),
            shortcut: (inputs != outputs).then(shortcut),
        }
    }
}

impl ModuleT for Bottleneck {
    fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        let mut hidden = input.apply_t(&self.narrow, train).relu_();
        hidden = hidden.apply_t(&self.spatial, train).relu_();
        hidden = hidden.apply_t(&self.widen, train);
        hidden += input.apply_opt_t(&self.shortcut, train);
        hidden.relu_()
    }
}

#[derive(Debug)]
struct ConvNorm {
    conv: Conv2D,
    norm: BatchNorm,
}

impl ConvNorm {
    fn new(path: &Path, [inputs, outputs]: [i64; 2], kernel: i64, stride: i64) -> Self {
        let config = ConvConfig {
            stride,
            padding: kernel / 2,
            bias: false,
            ..Default::default()
        };
        Self {
            conv: nn::conv2d(path / "conv", inputs, outputs, kernel, config),
            norm: nn::batch_norm2d(path / "norm", outputs, Default::default()),
        }
    }
}

impl ModuleT for ConvNorm {
    fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        input.apply(&self.conv).apply_t(&self.norm, train)
    }
}
