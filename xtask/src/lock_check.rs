//! `cargo xtask lock-check`.
//!
//! Each release of tch ships the lock file that it was made with, so these are real lock files of
//! several years. A project starts from one, and gets the runtime by one run of the rewriter.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::semver::Version;
use clap::ValueEnum;
use toml_edit::{DocumentMut, value};

use crate::built::Built;
use crate::command::{self, Run, dependency};
use crate::outside::Outside;
use crate::release::Release;
use crate::source::{self, REWRITER, Source};
use crate::wheel::Wheel;

/// From 2023, 2024, 2025 and 2026.
const RESOLVED: [Release; 4] = [
    Release::OLDEST,
    Release::OF_RUST_BERT,
    Release::OF_LOCK_CHECK,
    Release::NEWEST,
];

/// More than this is no longer a change that a reviewer reads line by line.
const MOST_MOVED: usize = 15;

/// Resolves each lock file with the runtime from each source. Unless `resolve_only`, it then trains
/// one of the projects before and after.
pub(crate) fn run(resolve_only: bool) -> Result<()> {
    let mut build = command::cargo();
    build.args(["build", "--package", REWRITER]);
    let built = Built::by(build)?;
    let rewriter = built.path(REWRITER)?;
    for release in RESOLVED {
        for source in Source::value_variants() {
            resolve(rewriter, release, *source)
                .with_context(|| format!("on {release}, from {source}"))?;
        }
    }
    if resolve_only {
        return Ok(());
    }
    train(rewriter, Release::OF_LOCK_CHECK)
}

fn resolve(rewriter: &Path, release: Release, source: Source) -> Result<()> {
    let outside = project_on(release, &command::cargo)?;
    let (old_lock, old_build) = (locked(&outside)?, Build::of(&outside)?);
    rewrite(rewriter, &outside, source, &["--no-verify"])?;
    let (new_lock, new_build) = (locked(&outside)?, Build::of(&outside)?);

    let moved = moved(&old_lock, &new_lock)?;
    let added = new_build.crates.len() - old_build.crates.len();
    println!("{release}, from {source}: {added} crates more to build; moved: {moved:?}");
    let has_moved = |name: &&str| old_build.torch_sys.contains(&format!("{name} v"));
    ensure!(
        old_build.torch_sys == new_build.torch_sys || moved.iter().any(has_moved),
        "torch-sys would build again, as these of its dependencies have new features:\n{}",
        new_lines(&old_build.torch_sys, &new_build.torch_sys)
    );
    Ok(())
}

fn train(rewriter: &Path, release: Release) -> Result<()> {
    let wheel = Wheel::of(release)?;
    let cargo = || wheel.cargo();
    let outside = project_on(release, &cargo)?;
    let build = || {
        let mut cargo = outside.cargo();
        cargo.arg("build").env("CARGO_INCREMENTAL", "0");
        Built::by(cargo)
    };

    let plain = build()?;
    let plain_bits = plain.program("locked-project")?.read()?;
    let old_lock = locked(&outside)?;
    rewrite(rewriter, &outside, Source::Git, &[])?;
    let new_lock = locked(&outside)?;
    let moved = moved(&old_lock, &new_lock)?.len();

    let rewritten = build()?;
    ensure!(
        plain.torch_sys()?.out_dir == rewritten.torch_sys()?.out_dir,
        "torch-sys was built again"
    );
    let mut program = rewritten.program("locked-project")?;
    program.env("TCH_CHECKPOINT", "report");
    let output = program.stderr(Stdio::piped()).output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    eprint!("{report}");
    ensure!(output.status.success(), "the rewritten program failed");
    ensure!(
        report.contains("Model::forward.layers"),
        "no layer was checkpointed"
    );
    ensure!(
        !plain_bits.is_empty() && output.stdout == plain_bits.as_bytes(),
        "a loss or a gradient differs from the plain run's"
    );
    println!(
        "{release} trains with identical losses and gradients; {moved} locked crates moved, and \
         torch-sys was built once"
    );
    Ok(())
}

/// The project on this release of tch, with the lock file that the release ships.
fn project_on(release: Release, cargo: &dyn Fn() -> Command) -> Result<Outside<'_>> {
    let outside = Outside::with("locked", cargo)?.building_in("lock-check");
    outside.edit_manifest(|manifest| {
        manifest["dependencies"]["tch"] = value(format!("={}", release.tch));
    })?;
    outside.lock_like(&dependency(outside.cargo(), "tch")?)?;
    // This drops the entries that only tch's own examples need, as the first build would.
    let prune = ["update", "--quiet", "--workspace"];
    outside.cargo().args(prune).run()?;
    Ok(outside)
}

fn rewrite(rewriter: &Path, outside: &Outside, source: Source, flags: &[&str]) -> Result<()> {
    let mut command = outside.rewriter(rewriter, &outside.project());
    match source {
        Source::Git => {
            command.args(["--runtime", &source::git_url()?]);
        }
        // Only a rewriter that was itself installed from a package writes this line.
        Source::Package => {
            let version = source::patch_in_packages(outside)?;
            outside.edit_manifest(|manifest| {
                manifest["dependencies"]["tch-checkpoint"] = value(version.to_string());
            })?;
        }
    }
    command.args(flags).run()
}

type Lock = BTreeSet<(String, Version)>;

fn locked(outside: &Outside) -> Result<Lock> {
    let lock: DocumentMut = fs::read_to_string(outside.project().join("Cargo.lock"))?.parse()?;
    let packages = lock["package"].as_array_of_tables();
    let mut entries = Lock::new();
    for package in packages.context("the lock file has no package")? {
        let text = |key| package[key].as_str().unwrap_or_default();
        entries.insert((text("name").to_owned(), text("version").parse()?));
    }
    Ok(entries)
}

/// The names of the crates that are locked to another version now. Too many are an error.
fn moved<'a>(old: &'a Lock, new: &'a Lock) -> Result<Vec<&'a str>> {
    let mut names = Vec::from_iter(old.difference(new).map(|(name, _)| name.as_str()));
    names.retain(|name| new.difference(old).any(|(other, _)| other == name));
    ensure!(
        names.len() <= MOST_MOVED,
        "too many crates moved: {names:?}"
    );
    Ok(names)
}

/// What a build of the project would compile.
struct Build {
    /// Each with its version.
    crates: BTreeSet<String>,
    /// The dependencies of torch-sys and their features. It builds again when one of them changes.
    torch_sys: String,
}

impl Build {
    fn of(outside: &Outside) -> Result<Self> {
        let tree = |flags: &[&str]| {
            let mut cargo = outside.cargo();
            cargo.args([
                "tree",
                "--quiet",
                "--locked",
                "--prefix=none",
                "--no-dedupe",
            ]);
            cargo.args(flags).read()
        };
        Ok(Self {
            crates: tree(&[])?.lines().map(str::to_owned).collect(),
            torch_sys: tree(&["--package=torch-sys", "--format={p} {f}"])?,
        })
    }
}

fn new_lines(old: &str, new: &str) -> String {
    let mut lines = BTreeSet::from_iter(new.lines());
    for line in old.lines() {
        lines.remove(line);
    }
    Vec::from_iter(lines).join("\n")
}
