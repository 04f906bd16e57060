//! Changes to a text, each at offsets into the unchanged text.

use std::ops::Range;

use super::diagnostic::Diagnostic;

pub(super) struct Edit {
    pub(super) range: Range<usize>,
    pub(super) text: String,
}

impl Edit {
    pub(super) fn insert(offset: usize, text: impl Into<String>) -> Self {
        Self {
            range: offset..offset,
            text: text.into(),
        }
    }
}

/// Edits in the order of the text. Those at one offset keep the order in which they were given.
pub(super) struct Edits(Vec<Edit>);

impl Edits {
    pub(super) fn new(mut edits: Vec<Edit>) -> Result<Self, Vec<Diagnostic>> {
        edits.sort_by_key(|edit| edit.range.start);
        let overlaps = |pair: &&[Edit]| pair[0].range.end > pair[1].range.start;
        match edits.windows(2).find(overlaps) {
            Some(pair) => {
                let message = "two edits overlap here; skip this site and wrap it by hand";
                Err(Diagnostic::only(pair[1].range.clone(), message))
            }
            None => Ok(Self(edits)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn apply(&self, text: &str) -> String {
        let mut edited = String::with_capacity(text.len());
        let mut copied = 0;
        for edit in &self.0 {
            edited.push_str(&text[copied..edit.range.start]);
            edited.push_str(&edit.text);
            copied = edit.range.end;
        }
        edited + &text[copied..]
    }

    /// Where the byte at `offset` of the edited text was before.
    pub(super) fn offset_before(&self, offset: usize) -> usize {
        let mut before = offset;
        for edit in &self.0 {
            if before < edit.range.start + edit.text.len() {
                return before.min(edit.range.start);
            }
            before = before + edit.range.len() - edit.text.len();
        }
        before
    }
}
