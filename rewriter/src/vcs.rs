//! Refuses to edit what version control could not give back.
//!
//! The rewriter's own edits do not count as changes. A hand edit can be spelled like one, so git's
//! folder gets a checksum of each file as the rewriter left it.

use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use tch_checkpoint_syntax::source::undo;

use crate::args::Args;
use crate::change::Change;
use crate::rustfmt::Rustfmt;
use crate::sources::Source;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Safe,
    Staged,
    Dirty,
    Unversioned,
}

/// The checksum to keep of one file, once it is written.
pub(crate) struct Record {
    path: PathBuf,
    checksum: String,
}

impl Record {
    /// Without its record a file only counts as changed, so a failure does no harm.
    pub(crate) fn keep(&self) {
        _ = self.path.parent().map(fs::create_dir_all);
        _ = fs::write(&self.path, &self.checksum);
    }
}

pub(crate) fn check(changes: &[Change], sources: &[Source], args: &Args) -> Result<Vec<Record>> {
    let inspect = |change: &Change| {
        let source = sources.iter().find(|one| one.path == change.path);
        inspect(change, source.filter(|_| args.undo)).unwrap_or((State::Unversioned, None))
    };
    let (states, records): (Vec<_>, Vec<_>) = changes.par_iter().map(inspect).unzip();
    let refuse = |refused: State, message: &str| {
        let files = changes.iter().zip(&states);
        let files = files.filter(|(_, state)| **state == refused);
        let names: Vec<_> = files.map(|(file, _)| file.name.to_string_lossy()).collect();
        ensure!(names.is_empty(), "{message}:\n  {}", names.join("\n  "));
        Ok(())
    };
    if !args.allow_no_vcs {
        let message =
            "git does not look after these files; pass --allow-no-vcs to edit them anyway";
        refuse(State::Unversioned, message)?;
    }
    if !args.allow_dirty {
        let message = "these files have uncommitted changes; commit them, or pass --allow-dirty";
        refuse(State::Dirty, message)?;
    }
    if !args.allow_dirty && !args.allow_staged {
        let message = "these files have staged changes; commit them, or pass --allow-staged or \
                       --allow-dirty";
        refuse(State::Staged, message)?;
    }
    Ok(records.into_iter().flatten().collect())
}

/// `undone` is the file's source, if the change is an `--undo`.
fn inspect(change: &Change, undone: Option<&Source>) -> Option<(State, Option<Record>)> {
    let (folder, name) = (change.path.parent()?, change.path.file_name()?);
    let status = "--literal-pathspecs status --porcelain --ignored --untracked-files=all --";
    let status = git(folder, status, name.into()).filter(|status| !status.starts_with("!!"))?;
    let places = git(
        folder,
        "rev-parse --show-prefix --git-path",
        "checkpoint-rewrite".into(),
    )?;
    let (prefix, records) = places.trim_end_matches('\n').split_once('\n')?;
    let path = folder.join(records).join(checksum((prefix, name)));
    let recorded = fs::read_to_string(&path).ok();

    // Reformatting loses nothing.
    let over =
        |base: &str, text: &str| checksum((base, String::from_iter(text.split_whitespace())));
    let is_own_over = |base: &String| match (&recorded, undone) {
        (Some(recorded), _) => *recorded == over(base, &change.old),
        // Version 0.1 kept no record.
        (None, Some(source)) => differ_by_edits(source, base),
        (None, None) => false,
    };
    let stored = |revision: &str| {
        let mut object = OsString::from(format!("{revision}:./"));
        object.push(name);
        git(folder, "cat-file --filters", object)
    };
    let is_all_staged = status.get(1..2) == Some(" ");
    let (state, base) =
        if let Some(base) = stored("HEAD").filter(|base| status.is_empty() || is_own_over(base)) {
            (State::Safe, base)
        } else if let Some(base) = stored("").filter(|base| is_all_staged || is_own_over(base)) {
            (State::Staged, base)
        } else if status.is_empty() {
            return Some((State::Safe, None));
        } else {
            return Some((State::Dirty, None));
        };
    let checksum = over(&base, &change.new);
    Some((state, Some(Record { path, checksum })))
}

fn differ_by_edits(source: &Source, committed: &str) -> bool {
    let (Ok(now), Ok(then)) = (undo(&source.text), undo(committed)) else {
        return false;
    };
    let format_alike = |rustfmt: Rustfmt<'_>| {
        let formatted = rustfmt.format(&now);
        formatted.is_some() && formatted == rustfmt.format(&then)
    };
    now == then || Rustfmt::that_accepts(source).is_some_and(format_alike)
}

fn checksum(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// What git prints, if it succeeds. `words` have spaces between them.
fn git(folder: &Path, words: &str, last: OsString) -> Option<String> {
    let mut git = Command::new("git");
    git.args(words.split(' ')).arg(last).current_dir(folder);
    let output = git.output().ok().filter(|run| run.status.success())?;
    String::from_utf8(output.stdout).ok()
}
