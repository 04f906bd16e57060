//! Makes the edit, and takes it back if the project then no longer resolves or builds.

mod check;
mod gates;
mod workspace;

use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::args::Args;
use crate::cargo::first_error;
use crate::change::{self, Change};
use crate::dependency::CRATE;
use crate::lock::{LOCK_FILE, LockFile, Move};
use crate::report::Reporter;
use crate::sources::Source;
use check::{Check, Outcome};
use gates::Gates;
use workspace::Workspace;

/// Makes `changes`, fits the lock files to them, and checks the edited files with cargo.
///
/// `sources` are the files that have sites or had them. Either all is done, or every file is as it
/// was. There may be no changes, since a lock file can be out of date without any.
pub(crate) fn apply(
    changes: &[Change],
    sources: &[&Source],
    args: &Args,
    reporter: &Reporter,
) -> Result<()> {
    let mut workspaces = Vec::new();
    for (folder, members) in workspace::group(sources) {
        match Workspace::new(folder, members) {
            Ok(workspace) => workspaces.push(workspace),
            Err(error) => warn_of_failure(folder, &error.to_string(), reporter),
        }
    }
    let edit = Edit {
        changes,
        old_locks: save_locks(&workspaces)?,
        workspaces: &workspaces,
        args,
        reporter,
    };
    change::apply(changes)?;
    let moves = match edit.resolve_and_check() {
        Ok(moves) => moves,
        Err(error) => {
            edit.roll_back().with_context(|| format!("{error:#}"))?;
            return Err(error);
        }
    };
    for moved in moves {
        reporter.status("Updated", &format!("{moved} in {LOCK_FILE}"));
    }
    if args.no_verify || changes.is_empty() {
        // Nothing was built, so a project that had no lock file has no use for one.
        let mut made_here = edit.old_locks.iter().filter(|lock| !lock.existed());
        made_here.try_for_each(LockFile::restore)?;
    }
    Ok(())
}

/// An edit that has been written, and what it takes to go back.
struct Edit<'a> {
    changes: &'a [Change],
    workspaces: &'a [Workspace<'a>],
    old_locks: Vec<LockFile>,
    args: &'a Args,
    reporter: &'a Reporter,
}

impl Edit<'_> {
    /// Resolves every workspace before it compiles any, so that a conflict shows within seconds.
    fn resolve_and_check(&self) -> Result<Vec<Move>> {
        let mut moves = Vec::new();
        let mut resolved = Vec::new();
        for workspace in self.workspaces {
            if let Some(moved) = self.resolve(workspace)? {
                moves.extend(moved);
                resolved.push(workspace);
            }
        }
        if !self.args.no_verify {
            for workspace in resolved {
                self.check(workspace)?;
            }
        }
        Ok(moves)
    }

    /// Returns the crates that moved, or `None` if the workspace does not resolve in any case.
    fn resolve(&self, workspace: &Workspace<'_>) -> Result<Option<Vec<Move>>> {
        let resolver = workspace.resolver(&self.args.cargo);
        if resolver.is_up_to_date() {
            return Ok(Some(Vec::new()));
        }
        let error = match resolver.fit() {
            Ok(moves) if self.args.cargo.is_locked() => bail!(refusal_under_locked(&moves)),
            Ok(moves) => return Ok(Some(moves)),
            Err(error) => error.to_string(),
        };
        if self.without_edit(|| Ok(resolver.resolves()))? {
            bail!(
                "the dependencies do not resolve with the edit, so everything was rolled back; \
                 --diff shows the lines that it adds. cargo said:\n{error}"
            );
        }
        warn_of_failure(workspace.folder, first_error(&error), self.reporter);
        Ok(None)
    }

    /// The unchanged code is checked only if the new code fails.
    fn check(&self, workspace: &Workspace<'_>) -> Result<()> {
        let check = Check::new(workspace, self.changes, self.args);
        if check.edited.is_empty() {
            return Ok(());
        }
        let after = check.run("after", self.reporter)?;
        if after.is_success {
            warn_of_uncompiled(&check, &after, self.changes, self.reporter);
            return Ok(());
        }
        let before = self.without_edit(|| check.run("before", self.reporter))?;
        if after.is_worse_than(&before) {
            bail!(
                "the edit broke the build, so everything was rolled back; narrow it with \
                 --function, or mark the site `// tch-checkpoint: skip`. cargo said:\n{}",
                after.errors
            );
        }
        warn_of_failure(workspace.folder, first_error(&after.errors), self.reporter);
        Ok(())
    }

    /// Runs `look` on the project as it was, and then makes the edit again.
    fn without_edit<T>(&self, look: impl FnOnce() -> Result<T>) -> Result<T> {
        let new_locks = save_locks(self.workspaces)?;
        self.roll_back()?;
        let seen = look();
        change::apply(self.changes)?;
        new_locks.iter().try_for_each(LockFile::restore)?;
        seen
    }

    fn roll_back(&self) -> Result<()> {
        let sources = change::roll_back(self.changes);
        let locks = self.old_locks.iter().try_for_each(LockFile::restore);
        sources.and(locks)
    }
}

fn save_locks(workspaces: &[Workspace<'_>]) -> Result<Vec<LockFile>> {
    let save = |workspace: &Workspace<'_>| LockFile::save(workspace.root());
    workspaces.iter().map(save).collect()
}

/// Says what would change, and gives this run's command without the flag that forbids it.
fn refusal_under_locked(moves: &[Move]) -> String {
    let mut message =
        format!("{LOCK_FILE} has to change, which --locked forbids; nothing was changed.");
    if !moves.is_empty() {
        message += " These locked crates have to move:";
    }
    for moved in moves {
        message += &format!("\n  {moved}");
    }
    let mut words = vec!["cargo".to_owned(), "checkpoint-rewrite".to_owned()];
    for (index, word) in std::env::args_os().enumerate().skip(1) {
        match &*word.to_string_lossy() {
            "checkpoint-rewrite" if index == 1 => {}
            "--locked" => {}
            "--offline" | "--frozen" if words.iter().any(|word| word == "--offline") => {}
            "--frozen" => words.push("--offline".to_owned()),
            word => words.push(word.to_owned()),
        }
    }
    let command = shell_words::join(words);
    format!("{message}\nRun it once without --locked, and commit {LOCK_FILE}:\n  {command}")
}

/// Warns of sites that a build without tch may compile, since that build has no runtime either.
pub(crate) fn warn_of_other_builds(source: &Source, rewritten: &str, reporter: &Reporter) {
    let declared = (source.package.iter()).flat_map(|package| package.dependencies_on("tch"));
    let declared = Vec::from_iter(declared.filter(|tch| !tch.is_for_development));
    let is_always_there = (declared.iter()).any(|tch| !tch.is_optional() && tch.platform.is_none());
    let Some(tch) = declared.first().filter(|_| !is_always_there) else {
        return;
    };
    let always_names = |name| {
        Gates::of_each_use(rewritten, name)
            .iter()
            .any(Gates::is_empty)
    };
    if always_names(CRATE) && !always_names(&tch.crate_name()) {
        reporter.warning(&format!(
            "{} now needs the runtime, which this package has only with tch. If a build without tch \
             compiles that file, --undo it, and write \
             `#[cfg_attr(feature = \"...\", {CRATE}::checkpoint)]` on the function instead",
            source.name.display()
        ));
    }
}

fn warn_of_failure(folder: &Path, cause: &str, reporter: &Reporter) {
    reporter.warning(&format!(
        "the result is unchecked, because cargo fails in {} without the edit too ({cause})",
        folder.display()
    ));
}

/// A check that passes says nothing of the code that it left out.
fn warn_of_uncompiled(check: &Check<'_>, after: &Outcome, changes: &[Change], reporter: &Reporter) {
    let is_uncompiled = |change: &&Change| {
        let builds = || (after.compiled.iter()).filter(|it| it.files.contains(&change.path));
        let is_left_out = |gates: &Gates| !builds().any(|build| gates.admit(&build.features));
        let edits = || Gates::of_each_use(&change.new, CRATE);
        check.edited.iter().any(|source| source.path == change.path)
            && (builds().next().is_none()
                || (change.new.contains("cfg") && edits().iter().any(is_left_out)))
    };
    let uncompiled = changes.iter().filter(is_uncompiled);
    let names = Vec::from_iter(uncompiled.map(|change| change.name.to_string_lossy()));
    if !names.is_empty() {
        reporter.warning(&format!(
            "the edit is unchecked in {}, which `cargo check` did not compile; build it with the \
             --features and the target that it needs",
            names.join(", ")
        ));
    }
}
