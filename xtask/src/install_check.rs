//! `cargo xtask install-check`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use toml_edit::{DocumentMut, value};

use crate::built::Built;
use crate::command::{self, Run, checkout};
use crate::outside::Outside;
use crate::setup::Setup;

const REWRITER: &str = "cargo-checkpoint-rewrite";
const IN_EACH_PACKAGE: [&str; 3] = ["LICENSE-APACHE", "LICENSE-MIT", "README.md"];

/// A way for the crates to reach a stranger.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Source {
    /// A git URL of the working tree
    Git,
    /// The output of `cargo package`
    Package,
}

/// From each `named` source, or else from all: installs the rewriter, and rewrites and trains a model.
pub(crate) fn run(setup: &Setup, named: &[Source]) -> Result<()> {
    let cargo = || setup.cargo();
    let built = Built::workspace(cargo())?;
    let all = Source::value_variants();
    for source in if named.is_empty() { all } else { named } {
        let outside = Outside::with("install", &cargo)?;
        outside.lock_like(checkout())?;
        configure(&outside, &built.torch_sys_override()?)?;
        match source {
            Source::Git => install_from_git(&outside)?,
            Source::Package => install_from_packages(&outside)?,
        }
        // The build that follows is the check.
        outside.rewrite(&outside.project(), &["src/model.rs", "--no-verify"])?;
        require_runtime_from(&outside, *source)?;
        outside.lint_and_run()?;
    }
    Ok(())
}

/// A path to this checkout would build too, but not on a stranger's machine.
fn require_runtime_from(outside: &Outside, source: Source) -> Result<()> {
    let key = match source {
        Source::Git => "git",
        Source::Package => "version",
    };
    let text = fs::read_to_string(outside.project().join("Cargo.toml"))?;
    let manifest: DocumentMut = text.parse()?;
    let runtime = manifest["dependencies"].get("tch-checkpoint");
    ensure!(
        runtime.is_some_and(|runtime| runtime.get(key).is_some()),
        "the rewriter did not add the runtime by `{key}`:\n{text}"
    );
    Ok(())
}

fn install_from_git(outside: &Outside) -> Result<()> {
    let repository = checkout().join("target/install-check.git");
    commit_working_tree(&repository)?;
    let url = format!("file://{}", repository.display());
    let mut install = outside.install();
    install.args(["--locked", "--git", &url, REWRITER]).run()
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
fn install_from_packages(outside: &Outside) -> Result<()> {
    let workspace = command::workspace()?;
    let mut public = workspace.packages;
    public.retain(|package| package.publish.is_none());
    let mut pack = command::cargo();
    pack.args(["package", "--allow-dirty", "--no-verify"]);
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
    configure(outside, &patches)?;
    let mut install = outside.install();
    install.arg("--path").arg(outside.path(REWRITER)).run()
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

/// Adds top-level keys to the configuration that every cargo in `outside` reads.
fn configure(outside: &Outside, keys: &DocumentMut) -> Result<()> {
    fs::create_dir_all(outside.path(".cargo"))?;
    let path = outside.path(".cargo/config.toml");
    let earlier = fs::read_to_string(&path).unwrap_or_default();
    Ok(fs::write(path, format!("{earlier}{keys}"))?)
}
