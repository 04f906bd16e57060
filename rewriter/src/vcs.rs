//! Refuses to edit what version control could not give back.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use tch_checkpoint_syntax::source::undo;

use crate::args::Args;
use crate::change::Change;
use crate::rustfmt::Rustfmt;
use crate::sources::Source;

#[derive(PartialEq)]
enum State {
    Safe,
    Dirty,
    Unversioned,
}

pub(crate) fn check(changes: &[Change], sources: &[Source], args: &Args) -> Result<()> {
    let state = |change: &Change| state(change, sources.iter().find(|one| one.path == change.path));
    let states: Vec<_> = changes.par_iter().map(state).collect();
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
    Ok(())
}

fn state(change: &Change, source: Option<&Source>) -> State {
    let (Some(folder), Some(name)) = (change.path.parent(), change.path.file_name()) else {
        return State::Unversioned;
    };
    let status = "--literal-pathspecs status --porcelain --ignored --untracked-files=all --";
    match git(folder, status, name) {
        None => State::Unversioned,
        Some(status) if status.starts_with("!!") => State::Unversioned,
        Some(status) if status.is_empty() => State::Safe,
        Some(_) => {
            let mut object = OsString::from("HEAD:./");
            object.push(name);
            let committed = git(folder, "cat-file --filters", &object);
            match source.zip(committed) {
                Some((source, committed)) if differ_by_own_edits(source, &committed) => State::Safe,
                _ => State::Dirty,
            }
        }
    }
}

fn differ_by_own_edits(source: &Source, committed: &str) -> bool {
    let (Ok(now), Ok(then)) = (undo(&source.text), undo(committed)) else {
        return false;
    };
    let format_alike = |rustfmt: Rustfmt<'_>| {
        let formatted = rustfmt.format(&now);
        formatted.is_some() && formatted == rustfmt.format(&then)
    };
    now == then || Rustfmt::that_accepts(source).is_some_and(format_alike)
}

/// What git prints, if it succeeds. `words` have spaces between them.
fn git(folder: &Path, words: &str, file: &OsStr) -> Option<String> {
    let mut git = Command::new("git");
    git.args(words.split(' ')).arg(file).current_dir(folder);
    let output = git.output().ok().filter(|run| run.status.success())?;
    String::from_utf8(output.stdout).ok()
}
