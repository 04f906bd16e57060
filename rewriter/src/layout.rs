//! Keeps a file's layout: rustfmt's if it had that, and its line endings and byte order mark.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use tch_checkpoint_syntax::source::{self, Outcome};

use crate::sources::Source;

const BYTE_ORDER_MARK: &str = "\u{feff}";
/// What is tried for a file outside any package.
const LIKELY_EDITIONS: [&str; 2] = ["2021", "2024"];

/// The text to write for a source.
pub(crate) struct LaidOut {
    pub(crate) text: String,
    /// rustfmt was left out because `--undo` could not have taken its changes back.
    pub(crate) is_unformatted: bool,
}

pub(crate) fn lay_out(source: &Source, outcome: &Outcome) -> LaidOut {
    let keep = |text: &str, is_unformatted| LaidOut {
        text: text.to_owned(),
        is_unformatted,
    };
    // The same edits again, of which only the line breaks were lost.
    if outcome.text == source.text || visible(&outcome.text).eq(visible(&source.text)) {
        return keep(&source.text, false);
    }
    let Some(rustfmt) = Rustfmt::that_accepts(source) else {
        return keep(&outcome.text, false);
    };
    let formatted = rustfmt.format(&outcome.text).filter(|formatted| {
        let restored = || rustfmt.format(&source::undo(formatted).ok()?);
        let is_first_edit = source::undo(&source.text).is_ok_and(|plain| plain == source.text);
        !is_first_edit
            || *formatted == outcome.text
            || restored().is_some_and(|text| text == source.text)
    });
    formatted.map_or_else(|| keep(&outcome.text, true), |text| keep(&text, false))
}

fn visible(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|character| !character.is_whitespace())
}

/// Whether two texts differ only by the layout that rustfmt gave `source`.
pub(crate) fn same_once_formatted(source: &Source, one: &str, other: &str) -> bool {
    Rustfmt::that_accepts(source).is_some_and(|rustfmt| {
        rustfmt
            .format(one)
            .is_some_and(|one| Some(one) == rustfmt.format(other))
    })
}

struct Rustfmt<'a> {
    /// Where it looks for its configuration.
    folder: &'a Path,
    edition: &'a str,
}

impl<'a> Rustfmt<'a> {
    fn that_accepts(source: &'a Source) -> Option<Self> {
        let folder = source.path.parent()?;
        let editions = match &source.package {
            Some(package) => vec![package.edition.as_str()],
            None => LIKELY_EDITIONS.to_vec(),
        };
        let mut candidates = editions.into_iter().map(|edition| Self { folder, edition });
        candidates.find(|rustfmt| {
            rustfmt
                .format(&source.text)
                .is_some_and(|text| text == source.text)
        })
    }

    fn format(&self, text: &str) -> Option<String> {
        as_unix_text(text, |text| self.run(text).ok_or(())).ok()
    }

    fn run(&self, text: &str) -> Option<String> {
        let program = std::env::var_os("RUSTFMT").unwrap_or_else(|| "rustfmt".into());
        let mut command = Command::new(program);
        command
            .args(["--edition", self.edition])
            .current_dir(self.folder);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.spawn().ok()?;
        // It reads all its input before it writes, so this cannot block for good.
        let sent = child.stdin.take()?.write_all(text.as_bytes());
        let output = child.wait_with_output().ok()?;
        let is_fine = sent.is_ok() && output.status.success() && !output.stdout.is_empty();
        String::from_utf8(output.stdout).ok().filter(|_| is_fine)
    }
}

/// Lets `change`, which would lose them, work on `text` without its byte order mark and CRLFs.
pub(crate) fn as_unix_text<E>(
    text: &str,
    change: impl FnOnce(&str) -> Result<String, E>,
) -> Result<String, E> {
    let mark = if text.starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK
    } else {
        ""
    };
    let text = &text[mark.len()..];
    let is_crlf = 2 * text.matches("\r\n").count() > text.matches('\n').count();
    let changed = change(&text.replace("\r\n", "\n"))?.replace("\r\n", "\n");
    Ok(mark.to_owned()
        + &if is_crlf {
            changed.replace('\n', "\r\n")
        } else {
            changed
        })
}
