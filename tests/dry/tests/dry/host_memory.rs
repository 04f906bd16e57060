//! Whole runs in which `peak` moves activations or the optimiser's state to the host. Times are modelled.

use tch_checkpoint_bench::llama::{Size, Tiles, Tuning};
use tch_checkpoint_bench::run::{Model, Outcome, Run};

use crate::runs::*;
use crate::support::{GIB, MIB};

const PIN_LIMIT: &str = "TCH_CHECKPOINT_PIN_LIMIT";
/// PCIe 3, in bytes a second.
const SLOW_LINK: f64 = 12e9;

fn with_host(peak: &str, run: &Run) -> Run {
    with_options(&[("peak", peak), ("offload", "host")], run)
}

/// Two steps of Llama-3-8B with no optimiser.
fn eight_billion(tokens: i64) -> Run {
    let model = Model::Llama {
        size: Size::EightBillion,
        layers: 32,
        tuning: Tuning::Full,
        tiles: Some(Tiles::Head),
    };
    Run {
        skips_optimiser: true,
        ..steady(model, 4 * AMPLE, tokens, 2)
    }
}

/// A model of 1.5 billion weights in fp32, under autocast.
fn autocast(capacity: usize, tokens: i64) -> Run {
    let model = Model::AutocastLlama {
        size: Size::OneBillion,
        layers: 21,
    };
    steady(model, capacity, tokens, 3)
}

fn seconds(outcome: &Outcome) -> f64 {
    outcome.steps.last().unwrap().log.modelled_seconds
}

fn moved_bytes(outcome: &Outcome) -> usize {
    outcome.steps.last().unwrap().log.to_host
}

/// Trains within `gibibytes`, which the gradients count towards, and returns the last step's time.
#[track_caller]
fn seconds_within(gibibytes: usize, run: &Run) -> f64 {
    let outcome = fit(run, &[]);
    assert!(outcome.peak - outcome.model_bytes <= gibibytes * GIB);
    assert_eq!(outcome.warnings, [""; 0]);
    seconds(&outcome)
}

#[track_caller]
fn check_row(tokens: i64, gibibytes: usize, most_extra_time: f64) {
    let (run, peak) = (eight_billion(tokens), format!("{gibibytes}GiB"));
    let plain_run = Run {
        options: None,
        ..run.clone()
    };
    let plain = fit(&plain_run, &[]);
    assert!(plain.peak - plain.model_bytes > 2 * gibibytes * GIB);

    let moving = with_host(&peak, &run);
    let time = seconds_within(gibibytes, &moving);
    assert!(time <= (1.0 + most_extra_time) * seconds(&plain), "{time}");

    let over_slow_link = Run {
        link: Some(SLOW_LINK),
        ..moving
    };
    let slow_time = seconds_within(gibibytes, &over_slow_link);
    let staying_time = seconds_within(gibibytes, &under_peak(&peak, &run));
    assert!(time < slow_time && slow_time <= staying_time, "{slow_time}");
}

#[test]
fn eight_thousand_tokens_take_at_most_a_tenth_longer() {
    check_row(8192, 16, 0.10);
}

#[test]
fn thirty_two_thousand_tokens_take_at_most_thirteen_percent_longer() {
    check_row(32_768, 22, 0.13);
}

#[test]
fn a_hundred_and_twenty_eight_thousand_tokens_take_at_most_eleven_percent_longer() {
    check_row(131_072, 48, 0.11);
}

#[test]
fn a_full_host_means_more_replay_and_no_failure() {
    let run = with_host("22GiB", &eight_billion(32_768));
    let (mut operations, mut times) = (Vec::new(), Vec::new());
    for gibibytes in [0, 8, 1024] {
        let outcome = fit(&run, &[(PIN_LIMIT, &format!("{gibibytes}GiB"))]);
        assert!(outcome.peak - outcome.model_bytes <= 22 * GIB);
        // The checks' sums come to the host through a little pinned memory of their own.
        assert!(outcome.steps[1].log.pinned <= gibibytes * GIB + GIB / 16);
        operations.push(outcome.operations());
        times.push(seconds(&outcome));
    }
    assert!(operations[0] > operations[2] && operations[1] > operations[2]);
    assert!(times.is_sorted_by(|longer, shorter| longer > shorter));
}

#[test]
fn the_optimisers_state_moves_only_when_asked_and_needed() {
    let run = autocast(24 * GIB, 512);
    let error = train(&under_peak("auto", &run), &[]).error;
    let advice = "which moves the optimiser's state";
    assert!(error.as_ref().unwrap().contains(advice), "{error:?}");

    for tokens in [512, 8192] {
        let run = with_host("auto", &autocast(24 * GIB, tokens));
        let outcome = fit(&run, &[]);
        assert!(moved_bytes(&outcome) > GIB);
        assert_eq!(outcome.warnings, [""; 0]);
    }

    let small_host = [(PIN_LIMIT, "100MiB")];
    let error = train(&with_host("auto", &run), &small_host).error.unwrap();
    assert!(error.contains(&format!("raise {PIN_LIMIT}")), "{error}");

    let ample = fit(&with_host("auto", &autocast(AMPLE, 8192)), &[]);
    // Only the first layer's input, which no replay could make, and the checks' sums come to the host.
    let input_bytes = 8192 * 2048 * 4;
    assert!(moved_bytes(&ample) < input_bytes + MIB);
    assert!(ample.peak > 24 * GIB);
}

#[test]
fn half_a_million_tokens_train_with_adamw_on_one_card() {
    let model = Model::Llama {
        size: Size::EightBillion,
        layers: 32,
        tuning: Tuning::Full,
        tiles: Some(Tiles::SummedHeadMlpAndNorm),
    };
    // The optimiser's state exists from the second step on.
    let run = with_host("auto", &steady(model, 157 * GIB / 2, 512 * 1024, 2));
    let outcome = fit(&run, &[(PIN_LIMIT, "169GiB")]);
    assert_eq!(outcome.warnings, [""; 0]);
    assert!(outcome.steps[1].log.pinned <= 170 * GIB);
}

#[test]
fn auto_moves_activations_before_a_run_dies_unless_that_is_forbidden() {
    let run = steady(one_billion(Some(Tiles::Head)), 12 * GIB, 28_000, 2);
    let forbidden = with_options(&[("peak", "auto"), ("offload", "none")], &run);
    let error = train(&forbidden, &[]).error.expect("it fitted");
    assert!(error.contains("out of memory"), "{error}");

    let outcome = fit(&under_peak("auto", &run), &[]);
    assert!(moved_bytes(&outcome) > GIB / 4);
    let mut warnings = outcome.warnings;
    warnings.dedup();
    assert!(matches!(&warnings[..], [only] if only.contains("moves activations to the host")));
}
