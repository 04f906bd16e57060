//! A cross-entropy in chunks must equal the plain call in every bit.

use anyhow::{Result, bail, ensure};
use tch::nn::{Init, VarStore};
use tch::{Device, IndexOp, Kind, Reduction, Tensor};
use tch_checkpoint::{Config, Mode, cross_entropy, set_mode};
use tch_checkpoint_cuda_check::switches::Autocast;
use tch_checkpoint_examples::step::{Step, mebibytes};

use crate::compare::{Verdict, without_panic};

/// GPT-2's vocabulary. It is odd, so the rows begin at every distance from an aligned address.
const CLASSES: i64 = 50_257;
/// An accelerator needs 4,096 rows to chunk a loss with smoothing.
const ACCELERATOR_ROWS: i64 = 4103;
const CPU_ROWS: i64 = 263;
const IGNORED: i64 = -100;

struct Inputs {
    logits: Tensor,
    labels: Tensor,
    /// One for each class, in fp32.
    weight: Tensor,
}

impl Inputs {
    fn loss(&self, weight: Option<&Tensor>, reduction: Reduction, smoothing: f64) -> Tensor {
        let Self { logits, labels, .. } = self;
        cross_entropy!(logits.cross_entropy_loss(labels, weight, reduction, IGNORED, smoothing))
    }
}

type Loss = fn(&Inputs) -> Tensor;

const CASES: [(&str, Kind, Loss); 8] = [
    ("fp32", Kind::Float, |it| {
        it.loss(None, Reduction::Mean, 0.0)
    }),
    ("bf16", Kind::BFloat16, |it| {
        it.loss(None, Reduction::Sum, 0.0)
    }),
    ("bf16, softmax in fp32", Kind::BFloat16, |it| {
        cross_entropy!(it.logits.cross_entropy_for_logits(&it.labels))
    }),
    ("fp16, softmax in fp32", Kind::Half, |it| {
        cross_entropy!(it.logits.cross_entropy_for_logits(&it.labels)) * 1024.0
    }),
    ("bf16, sliced after a cast", Kind::BFloat16, |it| {
        let (wide, labels) = (Kind::Float, it.labels.i(1..));
        cross_entropy!(
            it.logits
                .to_kind(wide)
                .i(1..)
                .cross_entropy_for_logits(&labels)
        )
    }),
    ("fp32, weights, smoothing", Kind::Float, |it| {
        it.loss(Some(&it.weight), Reduction::Mean, 0.1)
    }),
    ("bf16, smoothing, no reduction", Kind::BFloat16, |it| {
        it.loss(None, Reduction::None, 0.1).square().mean(None)
    }),
    ("bf16 autocast, weights", Kind::BFloat16, |it| {
        let loss = || it.loss(Some(&it.weight), Reduction::Mean, 0.0);
        Autocast::BFloat16.scope(it.logits.device(), loss)
    }),
];

/// Prints a table with a row for each form of the loss.
pub(crate) fn check(device: Device) -> Vec<Verdict> {
    println!("\n| loss, {CLASSES} classes | peak, MiB | plain, MiB | result |");
    println!("| --- | ---: | ---: | --- |");
    set_mode(Mode::On);
    let mut verdicts = Vec::new();
    for (name, kind, loss) in CASES {
        let (figures, verdict) = without_panic(|| compare(device, kind, loss))
            .unwrap_or_else(|error| ("|".into(), Verdict::Failed(error.to_string())));
        println!("| {name} | {figures} | {verdict} |");
        verdicts.push(verdict);
    }
    verdicts
}

fn compare(device: Device, kind: Kind, loss: Loss) -> Result<(String, Verdict)> {
    tch::manual_seed(0);
    let rows = match device {
        Device::Cpu => CPU_ROWS,
        _ => ACCELERATOR_ROWS,
    };
    let mut variables = VarStore::new(device);
    let spread = Init::Uniform { lo: -8.0, up: 8.0 };
    let logits = variables.root().var("logits", &[rows, CLASSES], spread);
    variables.set_kind(kind);
    let labels = Tensor::randint(CLASSES, [rows], (Kind::Int64, device));
    let inputs = Inputs {
        logits,
        labels: labels.masked_fill(&labels.lt(CLASSES / 5), IGNORED),
        weight: Tensor::rand([CLASSES], (Kind::Float, device)) + 0.1,
    };

    let step = || Step::run(&variables, 1, || loss(&inputs));
    let (plain, chunked) = (Config::off().scope(step)?, step());
    let [peak, plain_peak] = [chunked.cost.peak, plain.cost.peak].map(mebibytes);
    ensure!(peak < plain_peak, "it peaked at {peak} MiB of {plain_peak}");
    let figures = format!("{peak:.1} | {plain_peak:.1}");
    if tch_checkpoint_dry_cuda::is_present() {
        return Ok((figures, Verdict::NoValues));
    }
    if let Some(value) = plain.outcome.difference(&chunked.outcome) {
        bail!("{value} differs");
    }
    Ok((figures, Verdict::Identical))
}
