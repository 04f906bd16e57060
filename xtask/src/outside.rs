//! A place outside the checkout, to install and use the product in as a stranger does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use toml_edit::DocumentMut;

use crate::command::{self, Run, checkout};

/// A temporary folder with a project and an installed rewriter.
///
/// The project builds into the workspace's target folder, so that little is compiled twice.
pub(crate) struct Outside<'a> {
    folder: TempDir,
    target: PathBuf,
    cargo: &'a dyn Fn() -> Command,
}

impl<'a> Outside<'a> {
    /// Starts with a copy of one of `tests/projects`. `cargo` knows where libtorch is.
    pub(crate) fn with(project: &str, cargo: &'a dyn Fn() -> Command) -> Result<Self> {
        let outside = Self {
            folder: TempDir::with_prefix("tch-checkpoint-outside-")?,
            target: command::workspace()?.target_directory.into(),
            cargo,
        };
        let original = checkout().join("tests/projects").join(project);
        copy_folder(&original, &outside.project())?;
        Ok(outside)
    }

    /// Builds into `target/NAME` instead, for a project that shares nothing with the workspace.
    pub(crate) fn building_in(mut self, name: &str) -> Self {
        self.target = checkout().join("target").join(name);
        self
    }

    pub(crate) fn edit_manifest(&self, edit: impl FnOnce(&mut DocumentMut)) -> Result<()> {
        let path = self.project().join("Cargo.toml");
        let mut manifest = fs::read_to_string(&path)?.parse()?;
        edit(&mut manifest);
        Ok(fs::write(path, manifest.to_string())?)
    }

    /// Adds top-level keys to the configuration that every cargo in this place reads.
    pub(crate) fn configure(&self, keys: &DocumentMut) -> Result<()> {
        fs::create_dir_all(self.path(".cargo"))?;
        let path = self.path(".cargo/config.toml");
        let earlier = fs::read_to_string(&path).unwrap_or_default();
        Ok(fs::write(path, format!("{earlier}{keys}"))?)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn project(&self) -> PathBuf {
        self.path("project")
    }

    /// Cargo, started in the project.
    pub(crate) fn cargo(&self) -> Command {
        let mut cargo = (self.cargo)();
        cargo.current_dir(self.project());
        cargo.env("CARGO_TARGET_DIR", &self.target);
        cargo
    }

    /// Runs the project. Clippy compiles it, as `cargo xtask lint` cannot.
    pub(crate) fn lint_and_run(&self) -> Result<()> {
        let mut cargo = self.cargo();
        cargo.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver");
        cargo.arg("run").run()
    }

    /// `cargo install` into this place, which still needs its source.
    pub(crate) fn install(&self) -> Command {
        let mut cargo = self.cargo();
        cargo.args(["install", "--debug", "--root"]);
        cargo.arg(self.folder.path());
        // In a shared target folder, cargo takes a git checkout's crates for the workspace's own.
        cargo.env("CARGO_TARGET_DIR", self.path("target"));
        cargo.env("CARGO_INCREMENTAL", "0");
        cargo
    }

    /// Runs the installed `cargo checkpoint-rewrite` in a package's folder.
    pub(crate) fn rewrite(&self, package: &Path, arguments: &[&str]) -> Result<()> {
        // Started through cargo, a rewriter that the user installed could run instead.
        let installed = self.path("bin/cargo-checkpoint-rewrite");
        self.rewriter(&installed, package).args(arguments).run()
    }

    /// The rewriter at `program`, to be run in a package's folder.
    pub(crate) fn rewriter(&self, program: &Path, package: &Path) -> Command {
        let mut rewriter = Command::new(program);
        rewriter.current_dir(package);
        rewriter.env("CARGO_TARGET_DIR", &self.target);
        rewriter.args(["checkpoint-rewrite", "--allow-no-vcs"]);
        rewriter
    }

    /// Makes the project start from the versions in another folder's lock file.
    pub(crate) fn lock_like(&self, folder: &Path) -> Result<()> {
        let lock = folder.join("Cargo.lock");
        let copied = fs::copy(&lock, self.project().join("Cargo.lock"));
        copied.with_context(|| format!("cannot copy {}", lock.display()))?;
        Ok(())
    }
}

/// The copies get the present time, so that cargo never takes an earlier build for theirs.
pub(crate) fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    Command::new("cp").arg("-R").arg(from).arg(to).run()
}
