//! Refuses to edit what version control could not give back.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use rayon::prelude::*;
use tch_checkpoint_syntax::source;

use crate::change::Change;
use crate::layout;
use crate::sources::Source;

enum State {
    Safe,
    Dirty,
    Unversioned,
}

pub(crate) fn check(changes: &[Change], sources: &[Source], allow_dirty: bool) -> Result<()> {
    let state = |change: &Change| state(change, sources.iter().find(|one| one.path == change.path));
    let states: Vec<_> = changes.par_iter().map(state).collect();
    let list = |is_listed: fn(&State) -> bool| {
        let listed = changes
            .iter()
            .zip(&states)
            .filter(|(_, state)| is_listed(state));
        let lines: Vec<_> = listed
            .map(|(change, _)| format!("  {}", change.name.display()))
            .collect();
        lines.join("\n")
    };
    let unversioned = list(|state| matches!(state, State::Unversioned));
    if !unversioned.is_empty() {
        bail!(
            "git does not look after these files; pass --allow-no-vcs to edit them anyway:\n{unversioned}"
        );
    }
    let dirty = list(|state| matches!(state, State::Dirty));
    if !dirty.is_empty() && !allow_dirty {
        bail!("these files have uncommitted changes; commit them, or pass --allow-dirty:\n{dirty}");
    }
    Ok(())
}

fn state(change: &Change, source: Option<&Source>) -> State {
    let (Some(folder), Some(name)) = (change.path.parent(), change.path.file_name()) else {
        return State::Unversioned;
    };
    let status = [
        "--literal-pathspecs",
        "status",
        "--porcelain",
        "--ignored",
        "--untracked-files=all",
        "--",
    ];
    match git(folder, &status, name) {
        None => State::Unversioned,
        Some(status) if status.starts_with("!!") => State::Unversioned,
        Some(status) if status.is_empty() => State::Safe,
        Some(_) => {
            let mut object = OsString::from("HEAD:./");
            object.push(name);
            let committed = git(folder, &["cat-file", "--filters"], &object);
            match source.zip(committed) {
                Some((source, committed)) if differ_by_own_edits(source, &committed) => State::Safe,
                _ => State::Dirty,
            }
        }
    }
}

fn differ_by_own_edits(source: &Source, committed: &str) -> bool {
    let (Ok(now), Ok(then)) = (source::undo(&source.text), source::undo(committed)) else {
        return false;
    };
    now == then || layout::same_once_formatted(source, &now, &then)
}

fn git(folder: &Path, arguments: &[&str], last: &OsStr) -> Option<String> {
    let output = Command::new("git")
        .args(arguments)
        .arg(last)
        .current_dir(folder)
        .output()
        .ok()?;
    String::from_utf8(output.stdout)
        .ok()
        .filter(|_| output.status.success())
}
