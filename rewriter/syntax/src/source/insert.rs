//! Makes a shape's insertions in a text.

use std::cmp::Reverse;
use std::ops::Range;

use syn::{Expr, Pat};

use super::edits::Edit;
use super::parsed::Parsed;
use crate::ast::CRATE;
use crate::find::Position;
use crate::options::Options;
use crate::shape::{Insertion, Wrapper};

/// Gathers insertions so that those which meet at one offset nest properly.
pub(super) struct Inserter<'p> {
    parsed: &'p Parsed<'p>,
    lines: Vec<Edit>,
    pairs: Vec<Pair>,
}

/// Text for both sides of `range`.
struct Pair {
    range: Range<usize>,
    before: String,
    after: String,
}

impl<'p> Inserter<'p> {
    pub(super) fn new(parsed: &'p Parsed<'p>) -> Self {
        Self {
            parsed,
            lines: Vec::new(),
            pairs: Vec::new(),
        }
    }

    pub(super) fn insert(&mut self, insertion: Insertion<'_>) {
        let parsed = self.parsed;
        match insertion {
            Insertion::Macro(expr, wrapper) => self.wrap(expr, wrapper),
            Insertion::Pair {
                pattern: Pat::Type(typed),
                turn,
            } => {
                self.around(parsed.range(&typed.pat), format!("({turn}, "), ")");
                self.around(parsed.range(&typed.ty), "(_, ", ")");
            }
            Insertion::Pair { pattern, turn } => {
                self.around(parsed.range(pattern), format!("({turn}, "), ")");
            }
            Insertion::Add { call, suffix, turn } => {
                self.around(parsed.bytes(call.method.span()), "", suffix);
                let start = parsed.outer_range(&call.args).start;
                let end = parsed.bytes(call.paren_token.span.close()).end;
                self.around(start..end, format!("{turn}, "), "");
            }
            Insertion::Statement { at, text } => self.line(self.above_comments(at), &text),
            Insertion::Round {
                at,
                turn,
                layer,
                after,
            } => {
                let spelled = |layer| format!(", {}", &parsed.text[parsed.range(layer)]);
                let layer = layer.map_or_else(String::new, spelled);
                let text = format!("{CRATE}::round!({turn}{layer}{after});");
                self.line(self.above_comments(at), &text);
            }
        }
    }

    /// Puts `#[tch_checkpoint::checkpoint(...)]` before the code at `offset`.
    pub(super) fn attribute(&mut self, offset: usize, options: &Options) {
        let arguments = match options.to_string() {
            none if none.is_empty() => none,
            some => format!("({some})"),
        };
        self.line(offset, &format!("#[{CRATE}::checkpoint{arguments}]"));
    }

    fn wrap(&mut self, expr: &Expr, wrapper: Wrapper) {
        let mut range = self.parsed.range(expr);
        let path = format!("{CRATE}::{}!", wrapper.name);
        match expr {
            Expr::Paren(inner) if wrapper.shares_parentheses => {
                range.end = self.parsed.range(&inner.expr).end;
                self.around(range, path, wrapper.after);
            }
            _ => self.around(range, path + "(" + &wrapper.before, wrapper.after + ")"),
        }
    }

    fn around(&mut self, range: Range<usize>, before: impl Into<String>, after: impl Into<String>) {
        let (before, after) = (before.into(), after.into());
        self.pairs.push(Pair {
            range,
            before,
            after,
        });
    }

    /// Puts `text` before the code at `offset`: on a line of its own if that code is on one.
    fn line(&mut self, offset: usize, text: &str) {
        let file = self.parsed.text;
        let newline = |is_crlf| if is_crlf { "\r\n" } else { "\n" };
        let text = match self.parsed.indentation(offset) {
            Some(indentation) => {
                let above = &file[..offset - indentation.len()];
                format!("{text}{}{indentation}", newline(above.ends_with("\r\n")))
            }
            None if offset == 0 => format!("{text}{}", newline(file.contains("\r\n"))),
            None => format!("{text} "),
        };
        self.lines.push(Edit::insert(offset, text));
    }

    /// The start of a statement, or of the comment lines that belong to it.
    fn above_comments(&self, at: Position<'_>) -> usize {
        let parsed = self.parsed;
        let previous_end = match at.index.checked_sub(1) {
            Some(previous) => parsed.outer_range(&at.block.stmts[previous]).end,
            None => parsed.bytes(at.block.brace_token.span.open()).end,
        };
        let mut start = parsed.outer_range(&at.block.stmts[at.index]).start;
        while let Some((offset, line)) = parsed.line_above(start)
            && offset >= previous_end
            && line.starts_with("//")
            && !line.starts_with("//!")
            && !line.contains("*/")
        {
            start = offset;
        }
        start
    }

    /// At one offset: what closes, innermost first; then lines; then what opens, outermost first.
    pub(super) fn finish(mut self) -> Vec<Edit> {
        self.pairs.sort_by_key(|pair| Reverse(pair.range.start));
        let close = |pair: &Pair| Edit::insert(pair.range.end, &pair.after);
        let mut edits: Vec<_> = self.pairs.iter().map(close).chain(self.lines).collect();
        self.pairs.sort_by_key(|pair| pair.range.end);
        let opening = self.pairs.into_iter().rev();
        edits.extend(opening.map(|pair| Edit::insert(pair.range.start, pair.before)));
        edits
    }
}
