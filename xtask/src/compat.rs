//! `cargo xtask compat`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::command::{Run, checkout, sources};
use crate::setup::{Setup, TORCH_VERSION};

/// The oldest and the newest supported tch, and one between them.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Release {
    /// With libtorch 2.4
    #[value(name = "0.17")]
    Oldest,
    /// With libtorch 2.11
    #[value(name = "0.24")]
    Middle,
    /// With libtorch 2.15
    #[value(name = "0.27")]
    Newest,
}

impl Release {
    /// The versions of tch and of PyTorch.
    fn versions(self) -> (&'static str, &'static str) {
        match self {
            Self::Oldest => ("0.17.0", "2.4.0"),
            Self::Middle => ("0.24.0", "2.11.0"),
            Self::Newest => ("0.27.0", TORCH_VERSION),
        }
    }
}

/// A copy of the workspace that is locked to one release of tch, with that release's libtorch.
pub struct Pinned {
    folder: PathBuf,
    setup: Setup,
}

impl Pinned {
    /// Brings the copy in `target/compat` up to date.
    pub fn to(release: Release) -> Result<Self> {
        let (tch, torch) = release.versions();
        let pinned = Self {
            folder: checkout().join("target/compat").join(format!("tch-{tch}")),
            setup: Setup::from_pypi(torch)?,
        };
        mirror_checkout(&pinned.folder).context("cannot copy the workspace")?;
        let pin = ["update", "--quiet", "tch", "--precise", tch];
        pinned.cargo().args(pin).run()?;
        Ok(pinned)
    }

    /// Cargo, started in the copy.
    pub fn cargo(&self) -> Command {
        let mut cargo = self.setup.cargo();
        cargo.current_dir(&self.folder);
        cargo.env("CARGO_TARGET_DIR", self.folder.join("target"));
        for name in ["LIBTORCH_USE_PYTORCH", "LIBTORCH_INCLUDE", "LIBTORCH_LIB"] {
            cargo.env_remove(name);
        }
        cargo
    }
}

/// Runs the runtime's tests on these releases, or on all if none is named.
pub fn run(releases: &[Release]) -> Result<()> {
    let releases = if releases.is_empty() {
        Release::value_variants()
    } else {
        releases
    };
    let mut failed = Vec::new();
    for release in releases {
        let (tch, torch) = release.versions();
        println!("tch {tch} with libtorch {torch}");
        let mut cargo = Pinned::to(*release)?.cargo();
        cargo.args(["test", "--package", "tch-checkpoint", "--all-features"]);
        if crate::test::with_totals(cargo.arg("--no-fail-fast")).is_err() {
            failed.push(tch);
        }
    }
    ensure!(
        failed.is_empty(),
        "the tests failed on tch {}",
        failed.join(" and ")
    );
    Ok(())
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
