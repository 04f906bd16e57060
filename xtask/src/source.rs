//! The working tree as it reaches a stranger: from git, or as packages.

use std::path::Path;
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use cargo_metadata::semver::Version;
use clap::ValueEnum;
use toml_edit::{DocumentMut, value};

use crate::command::{self, Run, checkout};
use crate::outside::Outside;

pub(crate) const REWRITER: &str = "cargo-checkpoint-rewrite";
const IN_EACH_PACKAGE: [&str; 3] = ["LICENSE-APACHE", "LICENSE-MIT", "README.md"];

/// A way for the crates to reach a stranger.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Source {
    /// A git URL of the working tree
    Git,
    /// The output of `cargo package`
    Package,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Git => "git",
            Self::Package => "a package",
        })
    }
}

/// Commits the working tree to a repository of its own, and returns that repository's URL.
pub(crate) fn git_url() -> Result<String> {
    let repository = checkout().join("target/install-check.git");
    commit_working_tree(&repository)?;
    Ok(format!("file://{}", repository.display()))
}

/// The same files give the same commit, so that cargo can reuse its last build of them.
fn commit_working_tree(repository: &Path) -> Result<()> {
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(checkout()).env("GIT_DIR", repository);
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "xtask");
            git.env(format!("GIT_{role}_EMAIL"), "xtask@example.invalid");
            git.env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
        }
        git
    };
    git().args(["init", "--quiet", "--bare"]).run()?;
    git().args(["--work-tree=.", "add", "--all"]).run()?;
    let tree = git().arg("write-tree").read()?;
    let commit = git()
        .args(["commit-tree", "-m", "Working tree", tree.trim()])
        .read()?;
    git().args(["update-ref", "HEAD", commit.trim()]).run()
}

/// The crates are not published, so a `[patch]` lets their archives stand in for the registry.
///
/// Each is unpacked into a folder of its name. The result is their version.
pub(crate) fn patch_in_packages(outside: &Outside) -> Result<Version> {
    let workspace = command::workspace()?;
    let mut public = workspace.packages;
    public.retain(|package| package.publish.is_none());
    let mut pack = command::cargo();
    pack.args(["package", "--quiet", "--allow-dirty", "--no-verify"]);
    pack.args(
        public
            .iter()
            .map(|package| format!("--package={}", package.name)),
    );
    pack.run()?;

    let mut patches = DocumentMut::new();
    for package in &public {
        let archive = format!("package/{}-{}.crate", package.name, package.version);
        let folder = outside.path(&package.name);
        unpack(workspace.target_directory.join(archive).as_ref(), &folder)?;
        patches["patch"]["crates-io"][package.name.as_str()]["path"] =
            value(folder.display().to_string());
    }
    outside.configure(&patches)?;
    let first = public.first().context("no crate is public")?;
    Ok(first.version.clone())
}

fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    let mut tar = Command::new("tar");
    tar.current_dir(folder)
        .args(["--strip-components=1", "-xzmf"]);
    tar.arg(archive).run()?;
    let readme = fs::read_to_string(folder.join("README.md")).unwrap_or_default();
    let links = (readme.split("](").skip(1)).filter_map(|rest| rest.split([')', '#']).next());
    let linked_files = links.filter(|link| !link.is_empty() && !link.contains("://"));
    for file in linked_files.chain(IN_EACH_PACKAGE) {
        ensure!(
            folder.join(file).is_file(),
            "{} lacks {file}",
            archive.display()
        );
    }
    Ok(())
}
