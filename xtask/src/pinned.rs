//! Copies of the workspace, each locked to one release of tch.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, Run, checkout, sources};
use crate::release::Release;
use crate::wheel::Wheel;

/// A copy in `target/compat`.
pub(crate) struct Pinned {
    folder: PathBuf,
    pub(crate) release: Release,
}

impl Pinned {
    /// Brings the copy up to date.
    pub(crate) fn to(release: Release) -> Result<Self> {
        let folder = checkout().join(format!("target/compat/tch-{}", release.tch));
        mirror_checkout(&folder).context("cannot copy the workspace")?;
        let pin = ["update", "--quiet", "tch", "--precise", release.tch];
        command::cargo().current_dir(&folder).args(pin).run()?;
        Ok(Self { folder, release })
    }

    /// Cargo in the copy, with the release's libtorch. The copies share what does not depend on tch.
    pub(crate) fn cargo(&self) -> Result<Command> {
        let cargo = Wheel::of(self.release)?.cargo();
        Ok(self.enter(cargo, "../target"))
    }

    /// Cargo in the copy, for tch's `doc-only` feature. The copies share what it compiles.
    pub(crate) fn cargo_without_libtorch(&self) -> Command {
        self.enter(command::cargo(), "../doc-only")
    }

    fn enter(&self, mut cargo: Command, target: &str) -> Command {
        cargo.current_dir(&self.folder);
        cargo.env("CARGO_TARGET_DIR", self.folder.join(target));
        cargo
    }
}

/// Touches only the files that differ, so that cargo rebuilds no more than it must.
fn mirror_checkout(folder: &Path) -> Result<()> {
    let files = sources(&[])?;
    for file in &files {
        let (content, copy) = (fs::read(checkout().join(file))?, folder.join(file));
        if !fs::read(&copy).is_ok_and(|copied| copied == content) {
            fs::create_dir_all(copy.parent().unwrap_or(folder))?;
            fs::write(copy, content)?;
        }
    }
    let list = folder.join("copied.txt");
    let current: HashSet<_> = files.iter().map(String::as_str).collect();
    let earlier = fs::read_to_string(&list).unwrap_or_default();
    for deleted in earlier.lines().filter(|file| !current.contains(file)) {
        fs::remove_file(folder.join(deleted)).ok();
    }
    Ok(fs::write(list, files.join("\n"))?)
}
