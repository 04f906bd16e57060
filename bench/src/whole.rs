//! Models that get one region around all of their forward, as code that nobody may edit does.

use anyhow::Result;
use tch::nn::{self, ModuleT, Path, VarStore};
use tch::vision::{densenet, resnet};
use tch::{CModule, Device, Kind, Tensor, TrainableCModule};

const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);

/// A model's forward and loss on its one batch.
pub type Loss = Box<dyn Fn() -> Tensor>;

/// A model, and the share of its plain peak that it is to fit into.
pub struct Case {
    /// The model's name.
    pub name: &'static str,
    /// The `peak` to train with, as a percentage of the plain step's peak.
    pub percent: usize,
    /// The most time that a step may take under that `peak`, relative to the plain step.
    pub most_time: f64,
    build: fn(&Path) -> Result<Loss>,
}

/// One model of each kind.
pub const CASES: [Case; 5] = [
    Case::new("ResNet-50", 35, 1.5, |path| {
        Ok(classifier(resnet::resnet50(path, 10), [8, 3, 128, 128]))
    }),
    Case::new("DenseNet-121", 25, 1.5, |path| {
        Ok(classifier(
            densenet::densenet121(path, 10),
            [1, 3, 224, 224],
        ))
    }),
    Case::new("U-Net", 50, 1.5, |path| {
        Ok(classifier(UNet::new(path), [4, 3, 96, 96]))
    }),
    Case::new("LSTM", 5, 1.6, |path| Ok(recurrence(path))),
    Case::new("TorchScript", 25, 1.5, scripted),
];

impl Case {
    const fn new(
        name: &'static str,
        percent: usize,
        most_time: f64,
        build: fn(&Path) -> Result<Loss>,
    ) -> Self {
        Self {
            name,
            percent,
            most_time,
            build,
        }
    }

    /// Builds the model, with the same weights and batch on every call.
    pub fn build(&self) -> Result<(VarStore, Loss)> {
        tch::manual_seed(0);
        let variables = VarStore::new(Device::Cpu);
        let loss = (self.build)(&variables.root())?;
        Ok((variables, loss))
    }
}

fn classifier<const N: usize>(model: impl ModuleT + 'static, shape: [i64; N]) -> Loss {
    let batch = Tensor::randn(shape.as_slice(), FLOAT);
    Box::new(move || model.forward_t(&batch, true).square().mean(None))
}

#[derive(Debug)]
struct UNet {
    top: nn::SequentialT,
    upper: nn::SequentialT,
    lower: nn::SequentialT,
    bottom: nn::SequentialT,
    lower_up: nn::SequentialT,
    upper_up: nn::SequentialT,
    top_up: nn::SequentialT,
    head: nn::Conv2D,
}

impl UNet {
    fn new(path: &Path) -> Self {
        let padded = nn::ConvConfig {
            padding: 1,
            ..Default::default()
        };
        let block = |name: &str, inputs, outputs| {
            let mut block = nn::seq_t();
            for (half, inputs) in [inputs, outputs].into_iter().enumerate() {
                let path = path / name / half;
                let conv = nn::conv2d(&path / "conv", inputs, outputs, 3, padded);
                let norm = nn::batch_norm2d(&path / "norm", outputs, Default::default());
                block = block.add(conv).add(norm).add_fn(Tensor::relu);
            }
            block
        };
        Self {
            top: block("top", 3, 16),
            upper: block("upper", 16, 32),
            lower: block("lower", 32, 64),
            bottom: block("bottom", 64, 64),
            lower_up: block("lower_up", 128, 32),
            upper_up: block("upper_up", 64, 16),
            top_up: block("top_up", 32, 16),
            head: nn::conv2d(path / "head", 16, 2, 1, Default::default()),
        }
    }
}

impl ModuleT for UNet {
    fn forward_t(&self, images: &Tensor, train: bool) -> Tensor {
        let down = |x: &Tensor, block| x.max_pool2d_default(2).apply_t(block, train);
        let up = |x: Tensor, skip: Tensor, block| {
            let larger = x.upsample_nearest2d(&skip.size()[2..], None, None);
            Tensor::cat(&[larger, skip], 1).apply_t(block, train)
        };
        let top = images.apply_t(&self.top, train);
        let upper = down(&top, &self.upper);
        let lower = down(&upper, &self.lower);
        let x = up(down(&lower, &self.bottom), lower, &self.lower_up);
        up(up(x, upper, &self.upper_up), top, &self.top_up).apply(&self.head)
    }
}

/// An LSTM cell, written out, over 2,000 steps.
fn recurrence(path: &Path) -> Loss {
    const BATCH: i64 = 32;
    const WIDTH: i64 = 128;
    let gates = nn::linear(path / "gates", 2 * WIDTH, 4 * WIDTH, Default::default());
    let inputs = Tensor::randn([2000, BATCH, WIDTH], FLOAT).unbind(0);
    Box::new(move || {
        let [mut hidden, mut cell] = [(); 2].map(|()| Tensor::zeros([BATCH, WIDTH], FLOAT));
        for input in &inputs {
            let gates = Tensor::cat(&[input, &hidden], 1).apply(&gates).chunk(4, 1);
            cell = gates[0].sigmoid() * cell + gates[1].sigmoid() * gates[2].tanh();
            hidden = gates[3].sigmoid() * cell.tanh();
        }
        hidden.square().mean(None)
    })
}

/// Sixteen residual blocks, traced, saved and loaded again. Its weights are among its inputs.
fn scripted(path: &Path) -> Result<Loss> {
    const BLOCKS: usize = 16;
    const WIDTH: i64 = 128;
    // The optimiser would merge the blocks into one node, which needs all their activations at once.
    tch::jit::set_graph_executor_optimize(false);
    let mut inputs = vec![Tensor::randn([1024, WIDTH], FLOAT)];
    for block in 0..BLOCKS {
        let weight = |name, shape| (path / block).randn(name, shape, 0.0, 0.05);
        inputs.extend([
            weight("up", &[WIDTH, 4 * WIDTH]),
            weight("down", &[4 * WIDTH, WIDTH]),
        ]);
    }
    let mut blocks = |inputs: &[Tensor]| {
        let block = |x: Tensor, weights: &[Tensor]| {
            let normal = x.layer_norm([WIDTH], None::<Tensor>, None, 1e-5, false);
            x + normal
                .matmul(&weights[0])
                .gelu("none")
                .matmul(&weights[1])
                .tanh()
        };
        vec![inputs[1..].chunks(2).fold(inputs[0].shallow_clone(), block)]
    };
    let mut file = tempfile::Builder::new().suffix(".pt").tempfile()?;
    CModule::create_by_tracing("Blocks", "forward", &inputs, &mut blocks)?.save(file.path())?;
    let module = TrainableCModule::load_data(&mut file, path.clone())?;
    Ok(Box::new(move || {
        let output = module
            .forward_ts(&inputs)
            .expect("it was traced with these inputs");
        output.square().mean(None)
    }))
}
