//! Tiles are not bit for bit the plain run, so both are compared with a run in fp64.

use anyhow::{Result, ensure};
use tch::nn::{Init, VarStore};
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{Config, Mode, Policy, linear_cross_entropy, set_mode, tiled, tiled_sum};
use tch_checkpoint_cuda_check::WIDTH;
use tch_checkpoint_cuda_check::switches::Autocast;
use tch_checkpoint_examples::step::{Step, mebibytes};

use crate::compare::{Verdict, without_panic};

const TOKENS: i64 = 4096;
const CLASSES: i64 = 2048;
const ROWS: usize = 32;
const LOSS_SCALE: f64 = 1024.0;

#[derive(Clone, Copy)]
struct Case {
    /// `linear_cross_entropy`, or else the head as it is written, in `tiled_sum`.
    is_ready: bool,
    kind: Kind,
    autocast: Option<Autocast>,
}

/// Prints a table with a row for each head and type.
pub(crate) fn check(device: Device) -> Vec<Verdict> {
    println!("\n| head, after a tiled MLP | type | peak, MiB | plain, MiB | error | result |");
    println!("| --- | --- | ---: | ---: | ---: | --- |");
    set_mode(Mode::On);
    let types = [
        ("fp32", Kind::Float, None),
        ("bf16", Kind::BFloat16, None),
        ("fp16 autocast", Kind::Float, Some(Autocast::Half)),
    ];
    let mut verdicts = Vec::new();
    for (head, is_ready) in [("linear_cross_entropy", true), ("tiled_sum", false)] {
        for (name, kind, autocast) in types {
            let case = Case {
                is_ready,
                kind,
                autocast,
            };
            let (figures, verdict) = without_panic(|| case.compare(device))
                .unwrap_or_else(|error| ("| |".into(), Verdict::Failed(error.to_string())));
            println!("| {head} | {name} | {figures} | {verdict} |");
            verdicts.push(verdict);
        }
    }
    verdicts
}

impl Case {
    fn compare(self, device: Device) -> Result<(String, Verdict)> {
        let wide = Self {
            kind: Kind::Double,
            autocast: None,
            ..self
        };
        let (_, exact) = Config::off().scope(|| wide.train(device))?;
        let (plain, expected) = Config::off().scope(|| self.train(device))?;
        let in_tiles = || Config::new(Policy::new().tile(ROWS)).scope(|| self.train(device));
        let ((first, gradients), (second, _)) = (in_tiles()?, in_tiles()?);

        let [peak, plain] = [first.cost.peak.max(second.cost.peak), plain.cost.peak].map(mebibytes);
        ensure!(2.0 * peak < plain, "it peaked at {peak} MiB of {plain}");
        if tch_checkpoint_dry_cuda::is_present() {
            return Ok((format!("{peak:.1} | {plain:.1} |"), Verdict::NoValues));
        }
        let difference = first.outcome.difference(&second.outcome);
        ensure!(difference.is_none(), "two runs differ in {difference:?}");
        let error =
            |all: &[Tensor], index: usize| (&all[index] - &exact[index]).norm().double_value(&[]);
        let ratios = (0..exact.len()).map(|it| error(&gradients, it) / error(&expected, it));
        let worst = ratios.max_by(f64::total_cmp).unwrap_or(f64::NAN);
        ensure!(worst <= 2.0, "it errs {worst:.2} times as much as plain");
        let figures = format!("{peak:.1} | {plain:.1} | {worst:.2} of plain's");
        Ok((figures, Verdict::Accurate))
    }

    /// A step and its gradients, from weights that are the same numbers in every type.
    fn train(self, device: Device) -> (Step, Vec<Tensor>) {
        tch::manual_seed(0);
        let mut variables = VarStore::new(device);
        let shapes = [
            ("input", [TOKENS, WIDTH]),
            ("up", [4 * WIDTH, WIDTH]),
            ("down", [WIDTH, 4 * WIDTH]),
            ("head", [CLASSES, WIDTH]),
        ];
        let small = Init::Uniform { lo: -0.2, up: 0.2 };
        let weights = shapes.map(|(name, shape)| variables.root().var(name, &shape, small));
        variables.set_kind(Kind::BFloat16);
        variables.set_kind(self.kind);
        let labels = Tensor::randint(CLASSES, [TOKENS], (Kind::Int64, device));
        let loss = || self.loss(&weights, &labels) * LOSS_SCALE;
        let step = Step::run(&variables, 1, || match self.autocast {
            Some(autocast) => autocast.scope(device, loss),
            None => loss(),
        });
        let gradients = weights.map(|weight| weight.grad().to_kind(Kind::Double));
        (step, gradients.into())
    }

    fn loss(self, [input, up, down, head]: &[Tensor; 4], labels: &Tensor) -> Tensor {
        let product = |rows: &Tensor, weight| rows.linear(weight, None::<Tensor>);
        let hidden = tiled(0, [input], |[x]| {
            &x + product(&product(&x, up).silu(), down)
        });
        if self.is_ready {
            return linear_cross_entropy(&hidden, head, None, labels, Reduction::Mean, -100, 0.0);
        }
        let kind = match self.kind {
            Kind::Double => Kind::Double,
            _ => Kind::Float,
        };
        let total = tiled_sum(0, [&hidden, labels], |[hidden, labels]| {
            let logits = product(&hidden, head).to_kind(kind);
            logits.cross_entropy_loss(&labels, None::<Tensor>, Reduction::Sum, -100, 0.0)
        });
        total / TOKENS as f64
    }
}
