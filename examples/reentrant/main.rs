//! Trains layers that have a kernel of their own, which works through raw pointers. A tape of
//! operators cannot see into that, so the layers are checkpointed with `impl = "reentrant"`.

use anyhow::ensure;
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{Mode, Shared, checkpoint};
use tch_checkpoint_examples::step::{Cost, mebibytes};

const WIDTH: i64 = 64;
const LAYERS: usize = 8;
const STEPS: usize = 20;

struct Layer {
    up: nn::Linear,
    down: nn::Linear,
}

impl Layer {
    fn new(path: nn::Path) -> Self {
        Self {
            up: nn::linear(&path / "up", WIDTH, 4 * WIDTH, Default::default()),
            down: nn::linear(&path / "down", 4 * WIDTH, WIDTH, Default::default()),
        }
    }

    fn forward(&self, x: &Tensor, train: bool) -> Tensor {
        let hidden = self.up.forward(x).gelu("none");
        let sparse = &hidden * above_row_mean(&hidden);
        x + self.down.forward(&sparse.dropout(0.1, train)) * 0.1
    }
}

/// 1 where an element is above the mean of its row, and else 0.
fn above_row_mean(x: &Tensor) -> Tensor {
    let mask = x
        .detach()
        .to_kind(Kind::Float)
        .to(Device::Cpu)
        .contiguous()
        .copy();
    // SAFETY: `mask` is a new, contiguous tensor of that many floats on the CPU, and nothing else
    // uses it while the slice lives.
    let values: &mut [f32] =
        unsafe { std::slice::from_raw_parts_mut(mask.data_ptr().cast(), mask.numel()) };
    for row in values.chunks_mut(4 * WIDTH as usize) {
        let mean = row.iter().sum::<f32>() / row.len() as f32;
        row.iter_mut()
            .for_each(|value| *value = f32::from(*value > mean));
    }
    mask.to(x.device())
}

#[checkpoint(impl = "reentrant")]
fn forward(layers: &[Shared<Layer>], input: &Tensor, train: bool) -> Tensor {
    let mut x = input.shallow_clone();
    for layer in layers {
        x = layer.lock().forward(&x, train);
    }
    x
}

/// The loss of each step, and the last step's activation peak.
fn train(mode: Mode) -> anyhow::Result<(Vec<f64>, usize)> {
    tch_checkpoint::set_mode(mode);
    tch::manual_seed(0);
    let variables = nn::VarStore::new(Device::Cpu);
    let layer = |index| Shared::new(Layer::new(variables.root() / index));
    let layers: Vec<_> = (0..LAYERS).map(layer).collect();
    let mut optimizer = nn::Adam::default().build(&variables, 3e-3)?;
    let input = Tensor::randn([256, WIDTH], (Kind::Float, Device::Cpu));
    let target = input.sin();

    let (mut losses, mut peak) = (Vec::new(), 0);
    for _ in 0..STEPS {
        let loss = || forward(&layers, &input, true).mse_loss(&target, Reduction::Mean);
        let (loss, cost) = Cost::of_training(&variables, loss);
        optimizer.step();
        losses.push(loss.double_value(&[]));
        peak = cost.peak;
    }
    Ok((losses, peak))
}

fn main() -> anyhow::Result<()> {
    let (plain_losses, plain_peak) = train(Mode::Off)?;
    let (losses, peak) = train(Mode::On)?;
    println!("loss: {:.4}, then {:.4}", losses[0], losses[STEPS - 1]);
    println!(
        "activation peak: {:.1} MiB, plain {:.1} MiB",
        mebibytes(peak),
        mebibytes(plain_peak)
    );
    ensure!(
        losses == plain_losses,
        "the losses differ from the plain run's"
    );
    ensure!(losses[STEPS - 1] < losses[0], "the loss did not fall");
    ensure!(
        2 * peak < plain_peak,
        "the peak is not below half of the plain run's"
    );
    println!("the losses are identical to the plain run's");
    Ok(())
}
