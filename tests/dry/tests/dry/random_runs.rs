//! The first two promises of `peak = "auto"`, in seeded random runs on cards that are nearly full.
//!
//! Each card is 2% larger than the smallest on which its run fits with every layer checkpointed.

use std::env;
use std::ops::Range;

use fastrand::Rng;
use tch_checkpoint_bench::llama::{Size, Tiles, Tuning};
use tch_checkpoint_bench::run::{Model, Outcome, Run};

use crate::runs::{AMPLE, EXPANDABLE_SEGMENTS, FIXED_SEGMENTS, fit, plain, train, under_peak};
use crate::support::MIB;

/// The optimiser's state appears in the first step, so the third is the second to run beside it.
const STEPS: usize = 3;

#[test]
fn auto_fits_where_every_layer_does() {
    check_seeds(0..3, &[]);
}

#[test]
fn auto_fits_where_every_layer_does_with_expandable_segments_on_both_sides() {
    check_seeds(3..4, &[EXPANDABLE_SEGMENTS]);
}

#[test]
fn auto_fits_where_every_layer_does_with_fixed_segments_on_both_sides() {
    check_seeds(4..5, &[FIXED_SEGMENTS]);
}

/// `DRY_SEEDS=0..200` replaces the usual seeds.
fn check_seeds(usual: Range<u64>, environment: &[(&str, &str)]) {
    let seeds = env::var("DRY_SEEDS").map_or(usual, |text| {
        let (first, end) = text.split_once("..").expect("a range such as 0..200");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let mut run = random_run(&mut Rng::with_seed(seed));
        let every_layer = fit(&run, environment);
        run.capacity = Some(smallest_card(&run, &every_layer, environment) / 100 * 102);
        let verdict = check(&run, &every_layer, environment);
        let request = serde_json::to_string(&run).unwrap();
        println!("seed {seed}: {verdict:?} {request}");
        failures.extend(verdict.err().map(|problem| (seed, problem)));
    }
    println!("{} of {} failed", failures.len(), seeds.count());
    assert_eq!(failures, []);
}

/// Returns the operations under `"auto"`, as a share of every layer's.
fn check(run: &Run, every_layer: &Outcome, environment: &[(&str, &str)]) -> Result<f64, String> {
    let auto = train(&under_peak("auto", run), environment);
    if let Some(error) = auto.error {
        return Err(error);
    }
    let share = auto.operations() as f64 / every_layer.operations() as f64;
    // With one kind of segments on both sides, the card has no slack. Another order of allocations can
    // then make one fail, which costs a cut. So those runs must only fit, as `docs/peak.md` says.
    if share > 1.0 && environment.is_empty() {
        return Err(format!("{share} of every layer's operations"));
    }
    let plain_peak = fit(&plain(run), environment).peak;
    if auto.peak > plain_peak {
        return Err(format!(
            "a peak of {}, where plain takes {plain_peak}",
            auto.peak
        ));
    }
    Ok(share)
}

/// The search errs low, by up to 1%, so the card is between 1% and 2% larger than the smallest.
/// It starts from the run's outcome on an `ample` card.
fn smallest_card(run: &Run, ample: &Outcome, environment: &[(&str, &str)]) -> usize {
    let on = |capacity| {
        let run = Run {
            capacity: Some(capacity),
            ..run.clone()
        };
        train(&run, environment)
    };
    let mut too_small = ample.peak;
    let mut fitting = ample
        .steps
        .iter()
        .map(|step| step.log.reserved[0])
        .max()
        .unwrap();
    while fitting - too_small > (too_small / 100).max(2 * MIB) {
        // The answer is usually near the lower end.
        let probe = too_small + (fitting - too_small) / 3;
        if on(probe).error.is_none() {
            fitting = probe;
        } else {
            too_small = probe;
        }
    }
    too_small
}

fn random_run(random: &mut Rng) -> Run {
    let layers = random.usize(3..=10);
    let llama = |random: &mut Rng, tuning| Model::Llama {
        size: if random.u8(..4) == 0 {
            Size::EightBillion
        } else {
            Size::OneBillion
        },
        layers,
        tuning,
        tiles: random.bool().then_some(Tiles::Head),
    };
    let (model, largest) = match random.u8(..6) {
        0 | 1 => (llama(random, Tuning::Full), random.i64(2000..=16_000)),
        2 => (llama(random, Tuning::Lora), random.i64(2000..=16_000)),
        3 | 4 => (Model::Vit { layers }, random.i64(64..=1024)),
        _ => (Model::Unfused { layers }, random.i64(8..=64)),
    };
    let smallest = if random.u8(..4) == 0 {
        largest
    } else {
        largest / 8
    };
    let batches = random.usize(1..=3);
    let mut size = || random.i64(smallest..=largest);
    let steps = Vec::from_iter((0..STEPS).map(|_| Vec::from_iter((0..batches).map(|_| size()))));
    let evaluated = size();
    Run {
        model,
        options: Some([].into()),
        capacity: Some(AMPLE),
        steps,
        evaluated: random.bool().then_some(evaluated),
        zeroes_late: random.bool(),
        is_deterministic: false,
        skips_optimiser: false,
        link: None,
    }
}
