//! Runs rustfmt on a text, as it would run on the file that the text is for.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::sources::Source;
use crate::text::as_unix_text;

/// What is tried for a file outside any package.
const LIKELY_EDITIONS: [&str; 2] = ["2021", "2024"];

pub(crate) struct Rustfmt<'a> {
    /// Where it looks for its configuration.
    folder: &'a Path,
    edition: &'a str,
}

impl<'a> Rustfmt<'a> {
    /// The rustfmt that would leave `source` as it is, if there is one.
    pub(crate) fn that_accepts(source: &'a Source) -> Option<Self> {
        let folder = source.path.parent()?;
        let editions = match &source.package {
            Some(package) => vec![package.edition.as_str()],
            None => LIKELY_EDITIONS.to_vec(),
        };
        let mut candidates = editions.into_iter().map(|edition| Self { folder, edition });
        candidates.find(|rustfmt| rustfmt.format(&source.text).as_ref() == Some(&source.text))
    }

    pub(crate) fn format(&self, text: &str) -> Option<String> {
        as_unix_text(text, |text| self.run(text).ok_or(())).ok()
    }

    fn run(&self, text: &str) -> Option<String> {
        let program = std::env::var_os("RUSTFMT").unwrap_or_else(|| "rustfmt".into());
        let mut child = Command::new(program)
            .args(["--edition", self.edition])
            .current_dir(self.folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        // It reads all its input before it writes, so this cannot block for good.
        let sent = child.stdin.take()?.write_all(text.as_bytes());
        let output = child.wait_with_output().ok()?;
        let is_fine = sent.is_ok() && output.status.success() && !output.stdout.is_empty();
        String::from_utf8(output.stdout).ok().filter(|_| is_fine)
    }
}
