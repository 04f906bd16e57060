//! The front end on text: what is found, what is written, and that it can be taken out again.

mod documented;
mod finding;
mod limits;
mod losses;
mod properties;
mod rewriting;
mod snapshots;

use tch_checkpoint_syntax::source::{self, Job, Outcome};

const LOSSES: &str = include_str!("../fixtures/losses.rs");
const SHAPES: &str = include_str!("../fixtures/shapes.rs");

/// A job with options as the attribute takes them.
fn job(options: &str) -> Job {
    Job {
        options: syn::parse_str(options).unwrap(),
        ..Job::default()
    }
}

#[track_caller]
fn rewrite(text: &str, job: &Job) -> Outcome {
    source::rewrite(text, job).unwrap()
}

/// The message of the one error that `text` gives.
#[track_caller]
fn refusal(text: &str, job: &Job) -> String {
    let mut diagnostics = source::rewrite(text, job).unwrap_err();
    assert_eq!(diagnostics.len(), 1, "{diagnostics:?}");
    diagnostics.remove(0).message
}
