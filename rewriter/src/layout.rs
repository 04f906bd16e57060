//! Keeps a file that rustfmt accepted formatted, as far as `--undo` can follow.

use tch_checkpoint_syntax::source::undo;

use crate::rustfmt::Rustfmt;
use crate::sources::Source;

/// The text to write for a source.
pub(crate) enum Layout {
    /// It has the layout that the file had.
    Kept(String),
    /// rustfmt was left out, because `--undo` could not have taken its changes back.
    Unformatted(String),
}

pub(crate) fn lay_out(source: &Source, edited: &str) -> Layout {
    // The same edits again, of which only the line breaks were lost.
    if visible(edited).eq(visible(&source.text)) {
        return Layout::Kept(source.text.clone());
    }
    let Some(rustfmt) = Rustfmt::that_accepts(source) else {
        return Layout::Kept(edited.to_owned());
    };
    let is_first_edit = || undo(&source.text).is_ok_and(|plain| plain == source.text);
    let can_be_undone = |formatted: &str| {
        let restored = undo(formatted)
            .ok()
            .and_then(|plain| rustfmt.format(&plain));
        restored.as_ref() == Some(&source.text)
    };
    match rustfmt.format(edited) {
        Some(text) if text == edited || !is_first_edit() || can_be_undone(&text) => {
            Layout::Kept(text)
        }
        _ => Layout::Unformatted(edited.to_owned()),
    }
}

fn visible(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|character| !character.is_whitespace())
}
