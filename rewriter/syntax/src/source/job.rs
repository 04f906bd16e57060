//! What the caller asks the rewriter to do to one file.

use std::collections::BTreeSet;

use crate::find::Reason;
use crate::options::Options;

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

/// Where the value of a statement starts. One line may hold several, as a short `if` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Statement {
    /// The line in the text that was given, counted from 1.
    pub line: usize,
    /// The offset in that text once earlier edits are taken out.
    pub(super) offset: usize,
}

impl Statement {
    pub(super) fn at(offset: usize, line_of: &dyn Fn(usize) -> usize) -> Self {
        let line = line_of(offset);
        Self { line, offset }
    }
}
