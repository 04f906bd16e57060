//! Starts whole training runs, each in a process of its own.

use tch_checkpoint_bench::llama::{Size, Tiles, Tuning};
use tch_checkpoint_bench::run::{Model, Outcome, Run};

use crate::support::{BUILT, GIB, use_dry_cuda};

/// No run here needs this much.
pub(crate) const AMPLE: usize = 1024 * GIB;
pub(crate) const ALLOCATOR_SETTINGS: &str = "PYTORCH_ALLOC_CONF";
pub(crate) const FIXED_SEGMENTS: (&str, &str) = (ALLOCATOR_SETTINGS, "expandable_segments:False");
pub(crate) const EXPANDABLE_SEGMENTS: (&str, &str) =
    (ALLOCATOR_SETTINGS, "expandable_segments:True");

/// Llama-3.2-1B's shape, with all weights trained.
pub(crate) fn one_billion(tiles: Option<Tiles>) -> Model {
    Model::Llama {
        size: Size::OneBillion,
        layers: 16,
        tuning: Tuning::Full,
        tiles,
    }
}

/// A run with every layer checkpointed, and one batch of the same size in each step.
pub(crate) fn steady(model: Model, capacity: usize, size: i64, steps: usize) -> Run {
    Run {
        model,
        options: Some([].into()),
        capacity: Some(capacity),
        steps: vec![vec![size]; steps],
        evaluated: None,
        zeroes_late: false,
        is_deterministic: false,
        skips_optimiser: false,
        link: None,
    }
}

pub(crate) fn with_options(options: &[(&str, &str)], run: &Run) -> Run {
    let owned = |(name, value): &(&str, &str)| ((*name).to_owned(), (*value).to_owned());
    Run {
        options: Some(options.iter().map(owned).collect()),
        ..run.clone()
    }
}

pub(crate) fn under_peak(peak: &str, run: &Run) -> Run {
    with_options(&[("peak", peak)], run)
}

/// The same run with nothing checkpointed, on a device that holds it.
pub(crate) fn plain(run: &Run) -> Run {
    Run {
        options: None,
        capacity: Some(AMPLE),
        ..run.clone()
    }
}

#[track_caller]
pub(crate) fn train(run: &Run, environment: &[(&str, &str)]) -> Outcome {
    let request = serde_json::to_string(run).unwrap();
    let mut worker = BUILT.program("whole-run").unwrap();
    use_dry_cuda(worker.arg(&request));
    worker.envs(environment.iter().copied());
    let output = worker.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{request}\n{errors}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Trains a run that must fit.
#[track_caller]
pub(crate) fn fit(run: &Run, environment: &[(&str, &str)]) -> Outcome {
    let outcome = train(run, environment);
    assert_eq!(outcome.error, None, "{run:?} with {environment:?}");
    outcome
}
