//! Bounds on input, checked before anything recurses over it.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The size of the largest file that is read.
pub const MAX_BYTES: usize = 16 << 20;
const MAX_BRACKETS: usize = 256;
/// Operators nest without brackets, as in `!!!x` or `a + b + c`, by at most one level a token.
const MAX_RUN: usize = 4096;
/// Enough for input at both limits in a debug build. Only the pages that are used cost memory.
pub(super) const STACK_BYTES: usize = 256 << 20;

/// One open bracket.
struct Level {
    tokens: proc_macro2::token_stream::IntoIter,
    /// The tokens of the unfinished expressions around the bracket.
    outside: usize,
    /// The tokens of the unfinished expression inside it.
    run: usize,
    /// Commas do not end an expression between `<` and `>`, or between a closure's bars.
    open_angles: usize,
    has_bar: bool,
    previous: Previous,
}

#[derive(Clone, Copy, PartialEq)]
enum Previous {
    Braces,
    Punctuation(char),
    Other,
}

impl Level {
    fn new(tokens: TokenStream, outside: usize) -> Self {
        Self {
            tokens: tokens.into_iter(),
            outside,
            run: 0,
            open_angles: 0,
            has_bar: false,
            previous: Previous::Other,
        }
    }

    fn count(&mut self, token: &TokenTree) {
        let current = match token {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Previous::Braces,
            TokenTree::Punct(punctuation) => Previous::Punctuation(punctuation.as_char()),
            _ => Previous::Other,
        };
        let previous = std::mem::replace(&mut self.previous, current);
        let starts_afresh = match (previous, current, token) {
            (_, Previous::Punctuation(';'), _)
            | (Previous::Punctuation('='), Previous::Punctuation('>'), _)
            | (Previous::Braces, Previous::Punctuation('#'), _) => true,
            (_, Previous::Punctuation(','), _) => self.open_angles == 0 && !self.has_bar,
            (Previous::Braces, _, TokenTree::Ident(word)) => {
                word != "else" && word != "as" && word != "in"
            }
            _ => false,
        };
        if starts_afresh {
            (self.run, self.open_angles, self.has_bar) = (0, 0, false);
        }
        match (previous, current, token) {
            (_, Previous::Punctuation('<'), _) => self.open_angles += 1,
            (Previous::Punctuation('-'), Previous::Punctuation('>'), _) => {}
            (_, Previous::Punctuation('>'), _) => {
                self.open_angles = self.open_angles.saturating_sub(1)
            }
            (_, Previous::Punctuation('|'), _) => self.has_bar = true,
            // Attributes, and so doc comments, follow one another without nesting.
            (_, Previous::Punctuation('#'), _) => return,
            (Previous::Punctuation('#'), Previous::Punctuation('!'), _) => {
                self.previous = previous;
                return;
            }
            (Previous::Punctuation('#'), _, TokenTree::Group(_)) => return,
            _ => {}
        }
        self.run += 1;
    }
}

/// Refuses tokens that would nest too deeply once they are parsed.
pub(super) fn check_nesting(tokens: &TokenStream) -> syn::Result<()> {
    let mut levels = vec![Level::new(tokens.clone(), 0)];
    while let Some(level) = levels.last_mut() {
        let Some(token) = level.tokens.next() else {
            levels.pop();
            continue;
        };
        level.count(&token);
        let unfinished = level.outside + level.run;
        if unfinished > MAX_RUN {
            let message =
                format!("this expression nests too deeply: the limit is {MAX_RUN} tokens in a row");
            return Err(syn::Error::new(token.span(), message));
        }
        if let TokenTree::Group(group) = token {
            if levels.len() > MAX_BRACKETS {
                let message =
                    format!("brackets nest too deeply: the limit is {MAX_BRACKETS} levels");
                return Err(syn::Error::new(group.span_open(), message));
            }
            levels.push(Level::new(group.stream(), unfinished));
        }
    }
    Ok(())
}

/// Parses a piece of text that the check of the file did not cover, such as a comment.
pub(super) fn parse_bounded<T: syn::parse::Parse>(text: &str) -> syn::Result<T> {
    let tokens = text.parse()?;
    check_nesting(&tokens)?;
    syn::parse2(tokens)
}
