//! Checks the edit with cargo, and takes it back if it broke the build.

mod check;
mod gates;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::args::Args;
use crate::cargo::first_error;
use crate::change::{self, Change};
use crate::dependency::CRATE;
use crate::report::Reporter;
use crate::sources::Source;
use check::{Check, Outcome};
use gates::Gates;

/// Makes `changes` to the `edited` files, unless something that built before then does not.
///
/// The unchanged code is checked only if the new code fails. The runtime turns on features of what
/// torch-sys builds with, so checking both would compile torch-sys twice.
pub(crate) fn apply_checked(
    changes: &[Change],
    edited: &[&Source],
    args: &Args,
    reporter: &Reporter,
) -> Result<()> {
    let checks = checks_of(edited, args, reporter);
    let locks: Vec<_> = checks.iter().map(LockFile::of).collect();
    let restore_locks = || locks.iter().try_for_each(LockFile::restore);
    let roll_back = || change::roll_back(changes).and_then(|()| restore_locks());

    change::apply(changes)?;
    for check in &checks {
        let after = check.run("after", reporter);
        if let Some(after) = after.as_ref().ok().filter(|after| after.is_success) {
            warn_of_uncompiled(check, after, changes, reporter);
            continue;
        }
        roll_back()?;
        let after = after?;
        let errors = &after.errors;
        if args.cargo.is_locked() && !after.has_resolved && errors.contains("lock file") {
            bail!(
                "the edit changes Cargo.lock, so nothing was changed; run it without --locked and \
                 --frozen, or with --offline"
            );
        }
        let before = check.run("before", reporter);
        restore_locks()?;
        if after.is_worse_than(&before?) {
            let advice = match after.has_resolved {
                true => "narrow it with --function, or mark the site `// tch-checkpoint: skip`",
                false => "the dependencies do not resolve: --diff shows the lines that they need",
            };
            bail!(
                "the edit broke the build, so everything was rolled back; {advice}. cargo said:\n\
                 {errors}"
            );
        }
        change::apply(changes)?;
        warn_of_failure(check.folder, first_error(errors), reporter);
    }
    Ok(())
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

fn checks_of<'a>(edited: &[&'a Source], args: &'a Args, reporter: &Reporter) -> Vec<Check<'a>> {
    let mut workspaces = BTreeMap::new();
    for source in edited {
        if let Some(package) = &source.package {
            let entry = workspaces.entry(&package.workspace.folder);
            let (_, sources) = entry.or_insert((&package.root, Vec::new()));
            sources.push(*source);
        }
    }
    let check = |(folder, sources): (&'a PathBuf, _)| {
        let warn = |error: &anyhow::Error| warn_of_failure(folder, &error.to_string(), reporter);
        Check::new(folder, sources, args).inspect_err(warn).ok()
    };
    workspaces.into_values().filter_map(check).collect()
}

fn warn_of_failure(folder: &Path, cause: &str, reporter: &Reporter) {
    reporter.warning(&format!(
        "the result is unchecked, because `cargo check` fails in {} without the edit too ({cause})",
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

/// `Cargo.lock` as it was, for checking writes the new dependency into it.
struct LockFile {
    path: PathBuf,
    bytes: Option<Vec<u8>>,
}

impl LockFile {
    fn of(check: &Check<'_>) -> Self {
        let path = check.lock_file();
        let bytes = fs::read(&path).ok();
        Self { path, bytes }
    }

    fn restore(&self) -> Result<()> {
        match &self.bytes {
            bytes if *bytes == fs::read(&self.path).ok() => Ok(()),
            Some(bytes) => change::write_atomically(&self.path.canonicalize()?, bytes),
            None => Ok(fs::remove_file(&self.path)?),
        }
    }
}
