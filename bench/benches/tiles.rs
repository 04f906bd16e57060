//! What ignored labels save in `linear_cross_entropy`, and what following the rows costs.
//!
//! `cargo bench --workspace --bench tiles`

use std::time::Instant;

use anyhow::{Result, ensure};
use tch::{Device, Kind, Reduction, Tensor};
use tch_checkpoint::{checkpoint, linear_cross_entropy, tiled};

const ROUNDS: usize = 9;
const MOST_TIME_WITH_IGNORED_LABELS: f64 = 0.25;
const MOST_TIME_FOR_FOLLOWING: f64 = 0.02;
const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);

/// These are the sizes of the long-text example.
const TOKENS: i64 = 2048;
const WIDTH: i64 = 576;
const INNER_WIDTH: i64 = 1536;
const CLASSES: i64 = 49_152;

fn leaf(sizes: &[i64]) -> Tensor {
    (Tensor::randn(sizes, FLOAT) * 0.05).set_requires_grad(true)
}

fn seconds(repeats: u32, work: impl Fn()) -> f64 {
    let start = Instant::now();
    for _ in 0..repeats {
        work();
    }
    (start.elapsed() / repeats).as_secs_f64()
}

/// The first round is left out, because a site's first step is checked in full.
fn median(round: impl Fn() -> f64) -> f64 {
    round();
    let mut figures = Vec::from_iter((0..ROUNDS).map(|_| round()));
    figures.sort_by(f64::total_cmp);
    figures[ROUNDS / 2]
}

fn time_with_ignored_labels() -> f64 {
    let (hidden, head) = (leaf(&[TOKENS, WIDTH]), leaf(&[CLASSES, WIDTH]));
    let labels = Tensor::randint(CLASSES, [TOKENS], (Kind::Int64, Device::Cpu));
    let mostly_ignored = labels.masked_fill(&Tensor::rand([TOKENS], FLOAT).lt(0.9), -100);
    let step = |labels| {
        linear_cross_entropy(&hidden, &head, None, labels, Reduction::Mean, -100, 0.0).backward()
    };
    median(|| seconds(1, || step(&mostly_ignored)) / seconds(1, || step(&labels)))
}

/// The time of an MLP's step, as a region or in tiles.
fn mlp_seconds([tokens, width, inner]: [i64; 3], is_tiled: bool, repeats: u32) -> f64 {
    let x = leaf(&[1, tokens, width]);
    let [gate, up, down] =
        [[width, inner], [width, inner], [inner, width]].map(|sizes| leaf(&sizes));
    let mlp = |x: &Tensor| (x.matmul(&gate).silu() * x.matmul(&up)).matmul(&down);
    seconds(repeats, || {
        let y = if is_tiled {
            tiled(1, [&x], |[x]| mlp(&x))
        } else {
            checkpoint(|| mlp(&x))
        };
        y.sum(None).backward();
    })
}

fn main() -> Result<()> {
    let ignored = time_with_ignored_labels();
    println!("With 90% of the labels ignored, the loss takes {ignored:.2} of its time.");

    // Following takes the same time at any size, and only a tiny MLP shows it above the noise.
    let tiny = [4, 4, 4];
    let following = median(|| mlp_seconds(tiny, true, 1000) - mlp_seconds(tiny, false, 1000));
    let share = following / median(|| mlp_seconds([TOKENS, WIDTH, INNER_WIDTH], true, 1));
    println!(
        "Cutting and following one tile of an MLP takes {:.0} µs, which is {:.3}% of its step.",
        1e6 * following,
        100.0 * share
    );
    ensure!(
        ignored <= MOST_TIME_WITH_IGNORED_LABELS,
        "ignored labels save too little"
    );
    ensure!(
        share <= MOST_TIME_FOR_FOLLOWING,
        "following the rows takes too long"
    );
    Ok(())
}
