//! What an out-of-memory error says, and what the report says of lasting memory.

use tch::nn::{AdamW, OptimizerConfig, VarStore};
use tch_checkpoint::last_step;
use tch_checkpoint_bench::llama::Tiles;
use tch_checkpoint_bench::run::{Model, Run};
use tch_checkpoint_bench::vit::Vit;
use tch_checkpoint_cuda_check::switches::Autocast;

use crate::runs::{one_billion, steady, train, under_peak};
use crate::support::{GIB, GPU, MIB, on_dry_cuda};

#[track_caller]
fn assert_says(run: &Run, parts: &[&str], advice: &str) {
    let error = train(run, &[]).error.expect("it fitted");
    println!("{error}");
    let (picture, last_sentence) = error.split_once("What would help most: ").unwrap();
    for part in parts {
        assert!(picture.contains(part), "{part}");
    }
    assert!(last_sentence.contains(advice));
    assert!(!error.contains("expandable_segments") && !error.contains("TCH_CHECKPOINT=off"));
}

#[test]
fn large_logits_are_named_in_forward_and_in_backward_with_or_without_a_peak() {
    for tokens in [6000, 16_384] {
        let run = steady(one_billion(None), 12 * GIB, tokens, 2);
        for run in [under_peak("auto", &run), run] {
            assert_says(
                &run,
                &["into 12.0 GiB", "2.3 GiB of weights"],
                "linear_cross_entropy`",
            );
        }
    }
}

#[test]
fn the_optimisers_state_is_counted() {
    let run = steady(one_billion(None), 14 * GIB, 6000, 2);
    assert_says(
        &run,
        &["4.6 GiB of other lasting memory"],
        "linear_cross_entropy`",
    );
}

#[test]
fn a_floor_that_does_not_fit_is_named_in_the_optimisers_step() {
    let run = steady(one_billion(Some(Tiles::Head)), 8 * GIB, 1024, 1);
    let parts = ["2.3 GiB of weights", "2.3 GiB of gradients"];
    let advice = "which moves the optimiser's state";
    assert_says(&under_peak("auto", &run), &parts, advice);

    // The weights and their gradients, which never move, nearly fill this card.
    let run = steady(one_billion(Some(Tiles::Head)), 5 * GIB + 200 * MIB, 16, 1);
    assert_says(&under_peak("auto", &run), &[], "need at least 9.2 GiB");
}

#[test]
fn an_evaluation_that_does_not_fit_is_not_taken_for_the_floor() {
    let run = Run {
        evaluated: Some(1024),
        ..steady(Model::Vit { layers: 4 }, 4 * GIB, 8, 1)
    };
    assert_says(&under_peak("auto", &run), &[], "such as an evaluation");
}

#[test]
fn activations_lead_to_a_peak_and_then_to_a_smaller_batch() {
    let run = |batch| steady(Model::Vit { layers: 24 }, 12 * GIB, batch, 2);
    assert_says(&run(768), &["GiB of held activations"], "set `peak = ");
    assert_says(&under_peak("auto", &run(2048)), &[], "a smaller batch");
}

#[test]
fn the_report_has_the_weights_the_gradients_and_the_optimisers_state() {
    on_dry_cuda(|| {
        let variables = VarStore::new(GPU);
        let vit = Vit::new(&variables.root(), 4);
        let weights = variables.trainable_variables();
        let bytes = weights
            .iter()
            .map(|weight| 4 * weight.numel())
            .sum::<usize>();
        let mut optimizer = AdamW::default().build(&variables, 1e-5).unwrap();
        for _ in 0..2 {
            optimizer.backward_step(&Autocast::BFloat16.scope(GPU, || vit.loss(2)));
        }
        let lasting = last_step().lasting.unwrap();
        println!("{}", last_step());
        assert_eq!([lasting.weight_bytes, lasting.gradient_bytes], [bytes; 2]);
        // cuBLAS has a workspace for each of two threads.
        assert!((2 * bytes..2 * bytes + 80 * MIB).contains(&lasting.other_bytes));
    });
}
