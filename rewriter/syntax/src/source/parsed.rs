//! A file's syntax tree, tied to its bytes.

use std::ops::Range;

use proc_macro2::{LexError, Span, TokenStream};
use quote::ToTokens;

use super::diagnostic::Diagnostic;
use super::limits::{MAX_BYTES, check_nesting};
use crate::ast::split_attributes;

pub(crate) struct Parsed<'t> {
    pub(super) text: &'t str,
    /// The length of the byte order mark and the shebang, which the parser did not see.
    skipped: usize,
    pub(crate) file: syn::File,
}

impl<'t> Parsed<'t> {
    pub(crate) fn new(text: &'t str) -> Result<Self, Vec<Diagnostic>> {
        if text.len() > MAX_BYTES {
            let message = format!(
                "the file is too large: the limit is {} MiB",
                MAX_BYTES >> 20
            );
            return Err(Diagnostic::only(0..0, message));
        }
        let skipped = preamble(text);
        let tokens = tokenize(&text[skipped..]).map_err(|error| diagnostics(error, skipped))?;
        let file = syn::parse2(tokens).map_err(|error| {
            let mut diagnostics = diagnostics(error, skipped);
            // What is missing at the end of the file has no span.
            let end = text.trim_end().len();
            for diagnostic in &mut diagnostics {
                if diagnostic.range == (skipped..skipped) {
                    diagnostic.range = end..end;
                }
            }
            diagnostics
        })?;
        Ok(Self {
            text,
            skipped,
            file,
        })
    }

    pub(super) fn bytes(&self, span: Span) -> Range<usize> {
        shift(span, self.skipped)
    }

    /// The bytes of a node, less its outer attributes.
    pub(super) fn range(&self, node: &impl ToTokens) -> Range<usize> {
        let (_, tokens) = split_attributes(node);
        match (tokens.first(), tokens.last()) {
            (Some(first), Some(last)) => {
                self.bytes(first.span()).start..self.bytes(last.span()).end
            }
            _ => 0..0,
        }
    }

    /// The bytes of a node, with its outer attributes.
    pub(super) fn outer_range(&self, node: &impl ToTokens) -> Range<usize> {
        self.bytes(syn::spanned::Spanned::span(node))
    }

    pub(crate) fn diagnostics(&self, error: syn::Error) -> Vec<Diagnostic> {
        diagnostics(error, self.skipped)
    }

    /// What stands before `offset` on its line, if that is only indentation.
    pub(super) fn indentation(&self, offset: usize) -> Option<&'t str> {
        let before = &self.text[..offset];
        let code = before.trim_end_matches([' ', '\t']);
        code.ends_with('\n').then(|| &before[code.len()..])
    }

    /// The line above the one that `offset` begins, less its indentation, and where that starts.
    pub(super) fn line_above(&self, offset: usize) -> Option<(usize, &'t str)> {
        let line_start = offset - self.indentation(offset)?.len();
        let before = &self.text[..line_start - 1];
        let above = before.rsplit('\n').next()?.trim_start();
        Some((before.len() - above.len(), above.trim_end()))
    }
}

fn tokenize(text: &str) -> syn::Result<TokenStream> {
    let refuse = |error: LexError| {
        let message = "an unclosed or mismatched delimiter, or a character that is not Rust";
        syn::Error::new(error.span(), message)
    };
    let tokens = without_documentation(text).parse().map_err(refuse)?;
    check_nesting(&tokens)?;
    Ok(tokens)
}

fn shift(span: Span, by: usize) -> Range<usize> {
    let range = span.byte_range();
    range.start + by..range.end + by
}

fn diagnostics(error: syn::Error, skipped: usize) -> Vec<Diagnostic> {
    let diagnostic = |error: syn::Error| Diagnostic {
        message: error.to_string(),
        range: shift(error.span(), skipped),
    };
    error.into_iter().map(diagnostic).collect()
}

/// `text` with its doc comments made plain ones of the same length. They would be parsed as
/// attributes, which is much of the work in a well-documented file.
fn without_documentation(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let code = line.trim_start_matches([' ', '\t']);
        match code.strip_prefix("///").or(code.strip_prefix("//!")) {
            Some(prose) => plain.extend([&line[..line.len() - code.len()], "// ", prose]),
            None => plain.push_str(line),
        }
    }
    plain
}

/// The length of the byte order mark and the shebang line.
fn preamble(text: &str) -> usize {
    let mut rest = text.strip_prefix('\u{feff}').unwrap_or(text);
    if let Some(after) = rest.strip_prefix("#!")
        && !after.trim_start().starts_with('[')
    {
        rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
    }
    text.len() - rest.len()
}
