//! A diffusion U-Net of Stable Diffusion 1's shape, on 64 × 64 latents and 77 tokens of text.

use tch::nn::{self, Conv2D, ConvConfig, GroupNorm, LayerNorm, Linear, Path, VarStore};
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::checkpoint;
use tch_checkpoint_examples::transformer::{layer_norm, linear, merge_heads, split_heads};

const LEVELS: [i64; 4] = [320, 640, 1280, 1280];
const TIME_WIDTH: i64 = 1280;
const TEXT_WIDTH: i64 = 768;
const HEADS: i64 = 8;

/// The network with its one batch.
pub struct Unet {
    /// Its weights.
    pub variables: VarStore,
    latents: Tensor,
    time: Tensor,
    text: Tensor,
    first: Conv2D,
    stages: Vec<(Skip, Stage)>,
    last: NormConv,
}

/// What a stage does with the connections from the way down to the way up.
#[derive(Clone, Copy, PartialEq)]
enum Skip {
    Gives,
    Takes,
    Neither,
}

impl Unet {
    /// A network for a batch of this many images.
    pub fn new(device: Device, batch: i64) -> Self {
        let variables = VarStore::new(device);
        let root = variables.root();
        let [latents, time, text] = inputs(device, batch);
        Self {
            latents,
            time,
            text,
            first: conv(&root, [4, LEVELS[0]], 3, 1),
            stages: stages(&root),
            last: NormConv::new(&root, [LEVELS[0], 4]),
            variables,
        }
    }

    /// Replaces its batch with one of this many images.
    pub fn set_batch(&mut self, batch: i64) {
        [self.latents, self.time, self.text] = inputs(self.variables.device(), batch);
    }

    /// The forward pass, with each stage as a site.
    pub fn loss(&self) -> Tensor {
        let hidden = self.run_stages(self.latents.apply(&self.first));
        self.last
            .forward(&hidden)
            .mse_loss(&self.latents, Reduction::Mean)
    }

    #[checkpoint]
    fn run_stages(&self, mut hidden: Tensor) -> Tensor {
        let mut skipped = vec![hidden.shallow_clone()];
        for (skip, stage) in &self.stages {
            let taken = match skip {
                Skip::Takes => skipped.pop(),
                Skip::Gives | Skip::Neither => None,
            };
            hidden = stage.forward(&hidden, taken.as_ref(), &self.time, &self.text);
            if *skip == Skip::Gives {
                skipped.push(hidden.shallow_clone());
            }
        }
        hidden
    }
}

fn inputs(device: Device, batch: i64) -> [Tensor; 3] {
    let shapes: [&[i64]; 3] = [
        &[batch, 4, 64, 64],
        &[batch, TIME_WIDTH],
        &[batch, 77, TEXT_WIDTH],
    ];
    shapes.map(|shape| Tensor::empty(shape, (Kind::Float, device)))
}

fn stages(path: &Path) -> Vec<(Skip, Stage)> {
    let block = |channels: [i64; 2], attends: bool| {
        let transformer = attends.then(|| Box::new(Transformer::new(path, channels[1])));
        Stage::Block(Box::new(Residual::new(path, channels)), transformer)
    };
    let mut stages = Vec::new();
    let mut channels = LEVELS[0];
    // The channels of each state that the way down leaves for the way up.
    let mut skipped = vec![channels];
    for (level, width) in LEVELS.into_iter().enumerate() {
        for _ in 0..2 {
            stages.push((Skip::Gives, block([channels, width], level < 3)));
            skipped.push(width);
            channels = width;
        }
        if level < 3 {
            stages.push((Skip::Gives, Stage::Down(conv(path, [width; 2], 3, 2))));
            skipped.push(width);
        }
    }
    stages.push((Skip::Neither, block([channels; 2], true)));
    stages.push((Skip::Neither, block([channels; 2], false)));
    for (level, width) in LEVELS.into_iter().enumerate().rev() {
        for taken in skipped.split_off(3 * level).into_iter().rev() {
            stages.push((Skip::Takes, block([channels + taken, width], level < 3)));
            channels = width;
        }
        if level > 0 {
            stages.push((Skip::Neither, Stage::Up(conv(path, [width; 2], 3, 1))));
        }
    }
    stages
}

enum Stage {
    Block(Box<Residual>, Option<Box<Transformer>>),
    Down(Conv2D),
    Up(Conv2D),
}

impl Stage {
    fn forward(
        &self,
        image: &Tensor,
        taken: Option<&Tensor>,
        time: &Tensor,
        text: &Tensor,
    ) -> Tensor {
        match self {
            Self::Block(residual, transformer) => {
                let joined = taken.map(|taken| Tensor::cat(&[image, taken], 1));
                let image = residual.forward(joined.as_ref().unwrap_or(image), time);
                drop(joined);
                match transformer {
                    Some(transformer) => transformer.forward(&image, text),
                    None => image,
                }
            }
            Self::Down(conv) => image.apply(conv),
            Self::Up(conv) => {
                let side = 2 * image.size()[2];
                image
                    .upsample_nearest2d([side, side], None, None)
                    .apply(conv)
            }
        }
    }
}

struct Residual {
    first: NormConv,
    time: Linear,
    second: NormConv,
    shortcut: Option<Conv2D>,
}

impl Residual {
    fn new(path: &Path, [inputs, outputs]: [i64; 2]) -> Self {
        Self {
            first: NormConv::new(path, [inputs, outputs]),
            time: linear(path.clone(), TIME_WIDTH, outputs),
            second: NormConv::new(path, [outputs; 2]),
            shortcut: (inputs != outputs).then(|| conv(path, [inputs, outputs], 1, 1)),
        }
    }

    fn forward(&self, image: &Tensor, time: &Tensor) -> Tensor {
        let hidden =
            self.first.forward(image) + time.silu().apply(&self.time).unflatten(1, [-1, 1, 1]);
        self.second.forward(&hidden) + image.apply_opt(&self.shortcut)
    }
}

/// Attention among the pixels, attention to the text, and a gated feed-forward network.
struct Transformer {
    norm: GroupNorm,
    enter: Linear,
    attentions: [Attention; 2],
    feed_norm: LayerNorm,
    up: Linear,
    down: Linear,
    leave: Linear,
}

impl Transformer {
    fn new(path: &Path, width: i64) -> Self {
        Self {
            norm: nn::group_norm(path, 32, width, Default::default()),
            enter: linear(path.clone(), width, width),
            attentions: [width, TEXT_WIDTH].map(|source| Attention::new(path, width, source)),
            feed_norm: layer_norm(path.clone(), width),
            up: linear(path.clone(), width, 8 * width),
            down: linear(path.clone(), 4 * width, width),
            leave: linear(path.clone(), width, width),
        }
    }

    fn forward(&self, image: &Tensor, text: &Tensor) -> Tensor {
        let mut tokens = image
            .apply(&self.norm)
            .flatten(2, 3)
            .transpose(1, 2)
            .apply(&self.enter);
        tokens = self.attentions[0].forward(&tokens, None);
        tokens = self.attentions[1].forward(&tokens, Some(text));
        let halves = tokens.apply(&self.feed_norm).apply(&self.up).chunk(2, -1);
        tokens = &tokens + (&halves[0] * halves[1].gelu("none")).apply(&self.down);
        image + tokens.apply(&self.leave).transpose(1, 2).reshape_as(image)
    }
}

struct Attention {
    norm: LayerNorm,
    query_key_value: [Linear; 3],
    output: Linear,
}

impl Attention {
    fn new(path: &Path, width: i64, source: i64) -> Self {
        Self {
            norm: layer_norm(path.clone(), width),
            query_key_value: [width, source, source]
                .map(|inputs| linear(path.clone(), inputs, width)),
            output: linear(path.clone(), width, width),
        }
    }

    fn forward(&self, tokens: &Tensor, text: Option<&Tensor>) -> Tensor {
        let normed = tokens.apply(&self.norm);
        let source = text.unwrap_or(&normed);
        let heads = |states: &Tensor, index: usize| {
            split_heads(&states.apply(&self.query_key_value[index]), HEADS)
        };
        let (query, key, value) = (heads(&normed, 0), heads(source, 1), heads(source, 2));
        let context = Tensor::scaled_dot_product_attention(
            &query,
            &key,
            &value,
            None::<Tensor>,
            0.0,
            false,
            None,
            false,
        );
        tokens + merge_heads(&context).apply(&self.output)
    }
}

struct NormConv(GroupNorm, Conv2D);

impl NormConv {
    fn new(path: &Path, channels: [i64; 2]) -> Self {
        Self(
            nn::group_norm(path, 32, channels[0], Default::default()),
            conv(path, channels, 3, 1),
        )
    }

    fn forward(&self, image: &Tensor) -> Tensor {
        image.apply(&self.0).silu().apply(&self.1)
    }
}

/// The variables are never saved, so they all share one path, where tch numbers them.
fn conv(path: &Path, [inputs, outputs]: [i64; 2], kernel: i64, stride: i64) -> Conv2D {
    let config = ConvConfig {
        stride,
        padding: kernel / 2,
        ..Default::default()
    };
    nn::conv2d(path, inputs, outputs, kernel, config)
}
