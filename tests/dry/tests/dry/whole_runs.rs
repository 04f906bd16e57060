//! `peak` over whole runs with AdamW, on cards that are nearly full.

use fastrand::Rng;
use tch_checkpoint_bench::llama::{Size, Tiles, Tuning};
use tch_checkpoint_bench::run::{Model, Outcome, Run};

use crate::runs::*;
use crate::support::GIB;

/// Checks that `"auto"` fits and does no more than every layer, and that it fits with fixed segments.
#[track_caller]
fn check_auto(run: &Run) {
    let on_ample_card = Run {
        capacity: Some(AMPLE),
        ..run.clone()
    };
    let every_layer = fit(&on_ample_card, &[]).operations();
    let auto = fit(&under_peak("auto", run), &[]);
    assert!(
        auto.operations() <= every_layer,
        "{} of {every_layer}",
        auto.operations()
    );
    assert_eq!(auto.warnings, [""; 0]);
    // With fixed segments, every layer may not fit, and the runtime then says that it uses the host.
    fit(&under_peak("auto", run), &[FIXED_SEGMENTS]);
    let without_host = with_options(&[("peak", "auto"), ("offload", "none")], run);
    assert_eq!(fit(&without_host, &[FIXED_SEGMENTS]).warnings, [""; 0]);
}

#[test]
fn one_region_with_changing_lengths_and_accumulation_fits() {
    let model = Model::WholeLlama {
        size: Size::OneBillion,
        layers: 16,
    };
    for seed in 0..2 {
        let mut random = Rng::with_seed(seed);
        let mut batches = || Vec::from_iter((0..4).map(|_| random.i64(500..=7000)));
        let run = Run {
            steps: Vec::from_iter((0..4).map(|_| batches())),
            ..steady(model, 24 * GIB, 0, 0)
        };
        fit(&under_peak("auto", &run), &[]);
    }
}

#[test]
fn the_optimiser_finds_room_on_a_small_card() {
    check_auto(&steady(one_billion(Some(Tiles::Head)), 12 * GIB, 16_384, 4));
}

#[test]
fn unfused_attention_with_dropout_fits() {
    check_auto(&steady(Model::Unfused { layers: 12 }, 12 * GIB, 32, 3));
}

#[test]
fn adapters_replay_no_more_than_with_every_layer() {
    let model = Model::Llama {
        size: Size::EightBillion,
        layers: 32,
        tuning: Tuning::Lora,
        tiles: None,
    };
    check_auto(&steady(model, 24 * GIB, 4096, 2));
}

#[test]
fn smaller_batches_than_one_that_fits_fit_too() {
    for batch in [640, 768, 896, 1024] {
        let run = steady(Model::Vit { layers: 24 }, 24 * GIB, batch, 2);
        fit(&under_peak("auto", &run), &[]);
    }
}

#[test]
fn a_steady_run_comes_to_wait_no_more_than_the_plain_run() {
    let waits = |outcome: &Outcome, step: usize| outcome.steps[step].log.waits.len();
    for run in [
        steady(one_billion(Some(Tiles::Head)), 12 * GIB, 8192, 10),
        steady(one_billion(None), 24 * GIB, 6144, 10),
        steady(Model::Vit { layers: 12 }, 12 * GIB, 384, 10),
    ] {
        let short = Run {
            steps: run.steps[..2].to_vec(),
            ..plain(&run)
        };
        let (plain, auto) = (fit(&short, &[]), fit(&under_peak("auto", &run), &[]));
        let counts = Vec::from_iter((0..10).map(|step| waits(&auto, step)));
        println!("{counts:?}, and plain {}", waits(&plain, 1));
        assert!(counts[6..].iter().all(|count| *count <= waits(&plain, 1)));
    }
}

#[test]
fn a_total_and_the_allocators_fraction_are_each_a_smaller_card() {
    let run = steady(one_billion(Some(Tiles::Head)), 80 * GIB, 16_384, 4);
    let every_layer = fit(&run, &[]).operations();
    let fraction = [(ALLOCATOR_SETTINGS, "per_process_memory_fraction:0.2")];
    for outcome in [
        fit(&under_peak("16GiB total", &run), &[]),
        fit(&under_peak("auto", &run), &fraction),
    ] {
        assert!(
            (14 * GIB..=16 * GIB).contains(&outcome.peak),
            "{}",
            outcome.peak
        );
        assert!(
            outcome
                .steps
                .iter()
                .all(|step| step.log.reserved[0] <= 16 * GIB)
        );
        assert!(outcome.operations() < every_layer);
        assert_eq!(outcome.warnings, [""; 0]);
    }
}

#[test]
fn a_driver_without_expandable_segments_trains_with_fixed_ones() {
    let run = under_peak("auto", &steady(Model::Vit { layers: 6 }, 12 * GIB, 256, 2));
    let without_pages = ("DRY_CUDA_NO_PAGES", "1");
    let reserved = |outcome: Outcome| outcome.steps[1].log.reserved[0];
    let refused = reserved(fit(&run, &[without_pages]));
    assert_eq!(
        refused,
        reserved(fit(&run, &[without_pages, FIXED_SEGMENTS]))
    );
    assert_ne!(refused, reserved(fit(&run, &[])));
}

#[test]
fn with_memory_to_spare_auto_stays_within_the_plain_peak_and_replays_next_to_nothing() {
    for (model, size) in [
        (one_billion(None), 4096),
        (Model::Vit { layers: 8 }, 128),
        (Model::Unet, 8),
    ] {
        let run = steady(model, AMPLE, size, 2);
        let (plain, auto) = (fit(&plain(&run), &[]), fit(&under_peak("auto", &run), &[]));
        assert!(
            auto.peak <= plain.peak,
            "{model:?}: {} of {}",
            auto.peak,
            plain.peak
        );
        assert!(
            auto.operations() <= plain.operations() / 100 * 101,
            "{model:?}"
        );
    }
}
