//! The comments that mark or skip the statement below them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::Stmt;
use syn::spanned::Spanned;

use super::diagnostic::Diagnostic;
use super::job::Job;
use super::limits::parse_bounded;
use super::parsed::Parsed;
use crate::ast::for_each_token;
use crate::find::{Mark, value_of};
use crate::options::Options;

/// The first word of such a comment.
pub(super) const PREFIX: &str = "tch-checkpoint:";

pub(super) struct Comments<'p> {
    parsed: &'p Parsed<'p>,
    /// The offset of each mark.
    marks: BTreeSet<usize>,
    /// Those of them that a statement has asked for.
    read: RefCell<BTreeSet<usize>>,
    /// The lines that count as marked, each with the offset of the first statement to ask for it.
    lines: RefCell<BTreeMap<usize, Option<usize>>>,
    /// The offsets of the values of other statements that count as marked.
    statements: BTreeSet<usize>,
    line_of: &'p dyn Fn(usize) -> usize,
}

impl<'p> Comments<'p> {
    pub(super) fn new(
        parsed: &'p Parsed<'p>,
        job: &Job,
        line_of: &'p dyn Fn(usize) -> usize,
    ) -> Self {
        Self {
            parsed,
            marks: find_marks(parsed),
            read: RefCell::default(),
            lines: RefCell::new(job.marked_lines.iter().map(|line| (*line, None)).collect()),
            statements: job.marked_statements.iter().map(|one| one.offset).collect(),
            line_of,
        }
    }

    pub(super) fn mark(&self, statement: &Stmt) -> Option<syn::Result<Mark<'static>>> {
        (self.mark_above(statement)).or_else(|| self.mark_by_job(statement).map(Ok))
    }

    /// A statement's line is the one on which its value starts.
    fn mark_by_job(&self, statement: &Stmt) -> Option<Mark<'static>> {
        let mut lines = self.lines.borrow_mut();
        if lines.is_empty() && self.statements.is_empty() {
            return None;
        }
        let start = self.parsed.range(value_of(statement)?).start;
        let first_on_line = lines
            .get_mut(&(self.line_of)(start))
            .map(|first| *first.get_or_insert(start));
        (first_on_line == Some(start) || self.statements.contains(&start)).then(|| Mark {
            options: Options::default(),
            at: statement.span(),
            attribute: None,
        })
    }

    fn mark_above(&self, statement: &Stmt) -> Option<syn::Result<Mark<'static>>> {
        // A statement's span costs a walk over all of it.
        if self.marks.is_empty() {
            return None;
        }
        let at = statement.span();
        let (offset, line) = self.parsed.line_above(self.parsed.bytes(at).start)?;
        self.read.borrow_mut().insert(*self.marks.get(&offset)?);
        let options = match after_prefix(line)? {
            "wrap" => Ok(Options::default()),
            options => parse_bounded(options),
        };
        Some(match options {
            Ok(options) => Ok(Mark {
                options,
                at,
                attribute: None,
            }),
            Err(error) => Err(syn::Error::new(at, format!("in the mark above: {error}"))),
        })
    }

    /// An error for each mark that no statement asked for.
    pub(super) fn unread(self) -> Vec<Diagnostic> {
        let message = "this mark applies to nothing; put it on the line right above a statement, \
                       or write `#[checkpoint(...)]` where an attribute wraps the function";
        let diagnostic = |&offset: &usize| {
            let comment = self.parsed.text[offset..].lines().next();
            Diagnostic {
                message: message.to_owned(),
                range: offset..offset + comment.map_or(0, str::len),
            }
        };
        let read = self.read.borrow();
        self.marks.difference(&read).map(diagnostic).collect()
    }
}

/// What a comment says, if it is a mark.
fn after_prefix(comment: &str) -> Option<&str> {
    let words = comment.strip_prefix("//")?.trim_start();
    words.strip_prefix(PREFIX).map(str::trim)
}

/// Finds the marks at the end of a line of code too, so that they are refused and not ignored.
fn find_marks(parsed: &Parsed<'_>) -> BTreeSet<usize> {
    let mut marks = BTreeSet::new();
    let mut line_start = 0;
    for line in parsed.text.split_inclusive('\n') {
        if let Some(column) = line.find("//")
            && after_prefix(&line[column..]).is_some()
        {
            marks.insert(line_start + column);
        }
        line_start += line.len();
    }
    if !marks.is_empty() {
        for_each_token(parsed.file.to_token_stream(), &mut |token| {
            if let TokenTree::Literal(literal) = token {
                let bytes = parsed.bytes(literal.span());
                while let Some(&quoted) = marks.range(bytes.clone()).next() {
                    marks.remove(&quoted);
                }
            }
        });
    }
    marks
}
