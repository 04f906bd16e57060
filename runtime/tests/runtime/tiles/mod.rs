//! Tiles change the order of sums, so these tests compare with the plain run to within rounding.

mod accuracy;
mod habits;
mod head;
mod memory;
mod random;
mod refusals;
mod routing;

use tch::{Device, Kind, Reduction, TchError, Tensor};
use tch_checkpoint::memory::Meter;
use tch_checkpoint::{Config, Policy, linear_cross_entropy, tiled, tiled_sum};

use crate::support::{FLOAT, WIDTH, alone};

const CLASSES: i64 = 96;
const IGNORED: i64 = -100;

/// The ways to tile a loss head.
#[derive(Clone, Copy, Debug)]
enum Head {
    Rows,
    Sum,
    Ready,
}

const HEADS: [Head; 3] = [Head::Rows, Head::Sum, Head::Ready];

/// An embedding, a tiled MLP, and a tiled head that shares the embedding's table.
struct Model {
    weights: [Tensor; 6],
    ids: Tensor,
    labels: Tensor,
    dropout: f64,
}

impl Model {
    /// Its weights are the same numbers in every type, and its first labels are ignored.
    fn new(kind: Kind, [batch, length]: [i64; 2]) -> Self {
        tch::manual_seed(3);
        let inner = 4 * WIDTH;
        let sizes: [&[i64]; 6] = [
            &[CLASSES, WIDTH],
            &[CLASSES],
            &[WIDTH],
            &[inner, WIDTH],
            &[inner],
            &[WIDTH, inner],
        ];
        let weight = |sizes| (Tensor::randn(sizes, FLOAT) * 0.3).to_kind(Kind::BFloat16);
        let tokens = || Tensor::randint(CLASSES, [batch, length], (Kind::Int64, FLOAT.1));
        let (ids, labels) = (tokens(), tokens());
        drop(labels.slice(1, 0, length / 4, 1).fill_(IGNORED));
        Self {
            weights: sizes.map(|sizes| weight(sizes).to_kind(kind).set_requires_grad(true)),
            ids,
            labels,
            dropout: 0.0,
        }
    }

    fn hidden(&self) -> Tensor {
        let [table, _, gain, up, up_bias, down] = &self.weights;
        let x = Tensor::embedding(table, &self.ids, -1, false, false);
        tiled(1, [&x], |[x]| {
            let inner = (&x * gain).linear(up, Some(up_bias)).silu();
            &x + inner
                .dropout(self.dropout, true)
                .linear(down, None::<Tensor>)
        })
    }

    fn loss(&self, head: Head) -> Tensor {
        let (hidden, [table, bias, ..]) = (self.hidden(), &self.weights);
        let losses = |hidden: Tensor, labels: &Tensor, reduction| {
            let logits = hidden.linear(table, Some(bias)).view([-1, CLASSES]);
            let logits = logits.to_kind(if logits.kind() == Kind::Double {
                Kind::Double
            } else {
                Kind::Float
            });
            logits.cross_entropy_loss(&labels.view(-1), None::<Tensor>, reduction, IGNORED, 0.0)
        };
        let (inputs, count) = (
            [&hidden, &self.labels],
            self.labels.ne(IGNORED).sum(None).clamp_min(1),
        );
        let total = match head {
            Head::Rows => tiled(1, inputs, |[hidden, labels]| {
                losses(hidden, &labels, Reduction::None).view_as(&labels)
            })
            .sum(None),
            Head::Sum => tiled_sum(1, inputs, |[hidden, labels]| {
                losses(hidden, &labels, Reduction::Sum)
            }),
            Head::Ready => linear_cross_entropy(
                &hidden,
                table,
                Some(bias),
                &self.labels,
                Reduction::Sum,
                IGNORED,
                0.0,
            ),
        };
        total / count
    }

    /// Runs backward, and returns the gradients, which it takes from the weights, and the loss.
    fn train(&self, loss: Tensor) -> Vec<Tensor> {
        loss.backward();
        let take = |weight: &Tensor| {
            let gradient = weight.grad().copy();
            weight.shallow_clone().zero_grad();
            gradient
        };
        self.weights
            .iter()
            .map(take)
            .chain([loss.detach()])
            .collect()
    }
}

const DOUBLE: (Kind, Device) = (Kind::Double, Device::Cpu);

fn leaves<const N: usize>(sizes: [&[i64]; N]) -> [Tensor; N] {
    tch::manual_seed(1);
    sizes.map(|sizes| Tensor::randn(sizes, DOUBLE).set_requires_grad(true))
}

/// Runs backward, and returns the gradients of `leaves`, and then the loss.
fn gradients(loss: Tensor, leaves: &[&Tensor]) -> Vec<Tensor> {
    loss.backward();
    leaves
        .iter()
        .map(|leaf| leaf.grad())
        .chain([loss])
        .collect()
}

fn peak_of(body: impl FnOnce()) -> usize {
    let meter = Meter::start(Device::Cpu);
    body();
    meter.peak()
}

/// The error must name a site in these tests, and have the phrase.
#[track_caller]
fn assert_refused(outcome: Result<Tensor, TchError>, phrase: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(
        message.contains(phrase) && message.contains("runtime/tiles/"),
        "{message}"
    );
}

fn with_rows<T>(rows: usize, body: impl FnOnce() -> T) -> T {
    Config::new(Policy::new().tile(rows)).scope(body).unwrap()
}

fn plain<T>(body: impl FnOnce() -> T) -> T {
    Config::off().scope(body).unwrap()
}

/// The distance from `exact`, as a share of its size.
fn error(tensor: &Tensor, exact: &Tensor) -> f64 {
    assert_eq!(tensor.size(), exact.size());
    let [tensor, exact] = [tensor, exact].map(|it| it.to_kind(Kind::Double));
    (&tensor - &exact).norm().double_value(&[])
        / exact.norm().double_value(&[]).max(f64::MIN_POSITIVE)
}

/// For a program in fp64, where only a mistake can make a difference that this sees.
#[track_caller]
fn assert_like_plain(rows: usize, program: impl Fn() -> Vec<Tensor>) {
    let _alone = alone();
    let expected = plain(&program);
    for step in 1..=2 {
        let results = with_rows(rows, &program);
        assert_eq!(results.len(), expected.len());
        for (index, (result, expected)) in results.iter().zip(&expected).enumerate() {
            let error = error(result, expected);
            assert!(
                error < 1e-12,
                "step {step}: result {index} is off by {error}"
            );
        }
    }
}
