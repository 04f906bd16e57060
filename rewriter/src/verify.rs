//! Runs `cargo check` around the edit, and takes back an edit that broke the build.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use crate::change::{self, Change};
use crate::package::{MANIFEST, Package};
use crate::report::Reporter;

/// The `cargo check` of one package.
struct Check<'a> {
    root: &'a Path,
    /// The flags that choose the edited targets. Without any, cargo checks the library and binaries.
    targets: BTreeSet<Option<&'static str>>,
    features: &'a clap_cargo::Features,
}

/// Makes `changes` to the `edited` files, unless a package that built before then does not.
pub(crate) fn apply_checked<'a>(
    changes: &[Change],
    edited: impl Iterator<Item = (&'a Package, &'a Path)>,
    features: &'a clap_cargo::Features,
    reporter: &Reporter,
) -> Result<()> {
    let mut checks = BTreeMap::new();
    for (package, file) in edited {
        let check = checks.entry(&package.root).or_insert_with(|| Check {
            root: &package.root,
            targets: BTreeSet::new(),
            features,
        });
        check
            .targets
            .insert(match package.top_folder(file).and_then(Path::to_str) {
                Some("examples") => Some("--examples"),
                Some("tests") => Some("--tests"),
                Some("benches") => Some("--benches"),
                _ => None,
            });
    }
    let locks: Vec<_> = checks.values().filter_map(Check::lock_file).collect();
    let built_before: Vec<_> = checks
        .values()
        .map(|check| check.run("before", reporter).is_ok())
        .collect();

    change::apply(changes)?;
    for (check, built_before) in checks.values().zip(built_before) {
        match check.run("after", reporter) {
            Ok(()) => {}
            Err(errors) if built_before => {
                change::roll_back(changes)?;
                locks.iter().try_for_each(LockFile::restore)?;
                bail!(
                    "the edit broke the build, so everything was rolled back; narrow it with \
                     --function, or mark the site `// tch-checkpoint: skip`. cargo said:\n{errors}"
                );
            }
            Err(errors) => {
                let cause = errors
                    .lines()
                    .find(|line| line.starts_with("error"))
                    .unwrap_or(&errors);
                reporter.warning(&format!(
                    "the result is unchecked, because `cargo check` failed in {} before the edit too ({cause})",
                    check.root.display()
                ));
            }
        }
    }
    Ok(())
}

impl Check<'_> {
    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo
            .arg(subcommand)
            .arg("--manifest-path")
            .arg(self.root.join(MANIFEST));
        // The package's own `.cargo/config.toml` may be what finds libtorch.
        cargo.current_dir(self.root);
        cargo
    }

    /// On failure, gives what cargo printed.
    fn run(&self, moment: &str, reporter: &Reporter) -> Result<(), String> {
        reporter.status(
            "Checking",
            &format!("{} {moment} the edit", self.root.display()),
        );
        let features = self.features;
        for targets in &self.targets {
            let mut cargo = self.cargo("check");
            cargo.args(["--quiet", "--color", "never"]).args(targets);
            cargo.args(features.all_features.then_some("--all-features"));
            cargo.args(
                features
                    .no_default_features
                    .then_some("--no-default-features"),
            );
            cargo.args(
                features
                    .features
                    .iter()
                    .flat_map(|feature| ["--features", feature]),
            );
            let output = cargo
                .output()
                .map_err(|error| format!("cannot run cargo: {error}"))?;
            if !output.status.success() {
                return Err(String::from_utf8_lossy(&output.stderr)
                    .trim_end()
                    .to_owned());
            }
        }
        Ok(())
    }

    fn lock_file(&self) -> Option<LockFile> {
        let mut locate = self.cargo("locate-project");
        let output = locate
            .args(["--workspace", "--message-format", "plain"])
            .output()
            .ok()?;
        let manifest = String::from_utf8(output.stdout)
            .ok()
            .filter(|_| output.status.success())?;
        let path = Path::new(manifest.trim_end()).with_file_name("Cargo.lock");
        let bytes = fs::read(&path).ok();
        Some(LockFile { path, bytes })
    }
}

/// `Cargo.lock` as it was, for checking writes the new dependency into it.
struct LockFile {
    path: PathBuf,
    bytes: Option<Vec<u8>>,
}

impl LockFile {
    fn restore(&self) -> Result<()> {
        match &self.bytes {
            Some(bytes) => change::write_atomically(&self.path.canonicalize()?, bytes),
            None if self.path.exists() => Ok(fs::remove_file(&self.path)?),
            None => Ok(()),
        }
    }
}
