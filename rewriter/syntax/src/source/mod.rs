//! Rewrites the text of one file. Every byte outside the edits stays.

mod candidates;
mod comments;
mod diagnostic;
mod earlier;
mod edits;
mod insert;
mod items;
mod job;
mod limits;
mod lines;
mod models;
mod outcome;
mod parsed;
mod rewrite;
mod scope;
mod select;
mod strip;

use std::collections::BTreeSet;

pub use crate::find::{CandidateKind, Kind, Reason};
pub use candidates::Candidate;
pub use diagnostic::Diagnostic;
pub use earlier::EarlierSite;
pub use items::Module;
pub use job::{Emit, Job, Statement};
pub use limits::MAX_BYTES;
pub use models::{HeadEdit, LeftOutside, Models, Outline, WholePlan};
pub use outcome::{Finding, Names, Outcome, Verdict};
pub(crate) use parsed::Parsed;

/// Takes earlier edits out of `text`, and makes those that `job` asks for.
pub fn rewrite(text: &str, job: &Job) -> Result<Outcome, Vec<Diagnostic>> {
    in_isolation(|| rewrite::run(text, job))
}

/// `text` without any edit of the rewriter's.
pub fn undo(text: &str) -> Result<String, Vec<Diagnostic>> {
    let job = Job {
        emit: Emit::Nothing,
        ..Job::default()
    };
    rewrite(text, &job).map(|outcome| outcome.text)
}

/// The structs and enums in `text` that have a `#[checkpoint]`.
pub fn attributed_types(text: &str) -> BTreeSet<String> {
    if !text.contains("#[checkpoint") && !text.contains("::checkpoint") {
        return BTreeSet::new();
    }
    let found = in_isolation(|| Ok(items::Items::of(&Parsed::new(text)?.file).attributed_types));
    found.unwrap_or_default()
}

/// Runs `work` on a thread of its own: the parser recurses, and its table of spans only grows
/// until its thread ends.
pub(crate) fn in_isolation<T: Send>(
    work: impl FnOnce() -> Result<T, Vec<Diagnostic>> + Send,
) -> Result<T, Vec<Diagnostic>> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(limits::STACK_BYTES);
        let running = thread.spawn_scoped(scope, work).map_err(|error| {
            Diagnostic::only(0..0, format!("cannot start the parser's thread: {error}"))
        })?;
        running
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
