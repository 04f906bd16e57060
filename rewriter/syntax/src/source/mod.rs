//! Rewrites the text of one file. Every byte outside the edits stays.

mod candidates;
mod comments;
mod diagnostic;
mod earlier;
mod edits;
mod insert;
mod items;
mod limits;
mod lines;
mod models;
mod parsed;
mod rewrite;
mod scope;
mod select;
mod strip;

use std::collections::BTreeSet;

pub use crate::find::{CandidateKind, Kind, Reason};
use crate::options::Options;
pub use candidates::Candidate;
pub use diagnostic::Diagnostic;
pub use earlier::EarlierSite;
pub use items::Module;
pub use limits::MAX_BYTES;
pub use models::{HeadEdit, LeftOutside, Models, Outline, Statement, WholePlan};
pub(crate) use parsed::Parsed;

/// What to do to a file.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The options of the sites.
    pub options: Options,
    /// The types whose forward methods are wrapped whole.
    pub types: Vec<String>,
    /// If it is set, these functions are wrapped whole, and no others' loops; each is `name` or
    /// `Type::name`.
    pub whole_functions: Option<Vec<String>>,
    /// The types that have a `#[checkpoint]` in another file.
    pub attributed_types: BTreeSet<String>,
    /// If there are any, only these functions are touched; each is `name` or `Type::name`.
    pub functions: Vec<String>,
    /// If there are any, only the sites at these lines are touched.
    pub lines: Vec<usize>,
    /// The statements at these lines count as marked `wrap`.
    pub marked_lines: Vec<usize>,
    /// So do these, which an earlier job's outline has named.
    pub marked_statements: Vec<Statement>,
    /// What takes the place of earlier edits.
    pub emit: Emit,
    /// Why the file holds no site, if that is known from outside it.
    pub exclusion: Option<Reason>,
}

/// What is written at a site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emit {
    /// The wrapped calls.
    #[default]
    Calls,
    /// An attribute on the function.
    Attribute,
    /// Nothing, which undoes earlier edits.
    Nothing,
}

/// A rewritten file, and what was found in it.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The new text.
    pub text: String,
    /// The sites and the other loops, in the order of the source.
    pub findings: Vec<Finding>,
    /// What else could be wrapped or tiled, in the order of the source.
    pub candidates: Vec<Candidate>,
    /// The lines of the job at which there is no site.
    pub lines_without_site: Vec<usize>,
    /// How many earlier edits were taken out, to be made again or not.
    pub stripped: usize,
    /// The sites of those edits, and what becomes of each.
    pub earlier: Vec<EarlierSite>,
    /// The functions and types, for choices that look across files.
    pub outline: Outline,
    /// The names that options could have matched.
    pub names: Names,
    /// The modules that lie in other files.
    pub modules: Vec<Module>,
}

impl Outcome {
    /// The findings that are sites, each as whether an attribute of the user's own wraps it.
    fn sites(&self) -> impl Iterator<Item = bool> {
        self.findings.iter().filter_map(|one| match one.verdict {
            Verdict::Site { by_attribute, .. } => Some(by_attribute),
            Verdict::PassedOver(_) => None,
        })
    }

    /// How many sites there are.
    pub fn site_count(&self) -> usize {
        self.sites().count()
    }

    /// Whether there is a site other than a loss.
    pub fn wraps_layers(&self) -> bool {
        let wraps_layer =
            |one: &Finding| matches!(one.verdict, Verdict::Site { kind, .. } if kind != Kind::Loss);
        self.findings.iter().any(wraps_layer)
    }

    /// How many sites are left to an attribute of the user's own.
    pub fn attributed_site_count(&self) -> usize {
        self.sites().filter(|by_attribute| *by_attribute).count()
    }
}

/// The names in a file that options choose from.
#[derive(Debug, Default)]
pub struct Names {
    /// The fields that are called like layers; filled only where an option names some.
    pub called_fields: BTreeSet<String>,
    /// The types that have a forward method; filled only where `types` is set.
    pub forward_types: BTreeSet<String>,
    /// The functions, as `name` and as `Type::name`.
    pub functions: BTreeSet<String>,
}

/// A site, or a loop that is none.
#[derive(Clone, Debug)]
pub struct Finding {
    /// Where the loop or call starts in the text that was given, counted from 1.
    pub line: usize,
    /// The column there, in characters from 1.
    pub column: usize,
    /// `name` or `Type::name`.
    pub function: String,
    /// What becomes of it.
    pub verdict: Verdict,
}

/// What becomes of a loop or call.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// It is a site.
    Site {
        /// What it wraps.
        kind: Kind,
        /// The container's or submodule's name; empty for a whole method.
        label: String,
        /// Whether an attribute of the user's own wraps it, so that it needs no edit.
        by_attribute: bool,
    },
    /// It is left alone.
    PassedOver(Reason),
}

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
