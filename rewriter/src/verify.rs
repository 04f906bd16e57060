//! Runs `cargo check` around the edit, and takes back an edit that broke the build.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};

use crate::change::{self, Change};
use crate::package::MANIFEST;
use crate::report::Reporter;
use crate::sources::Source;

/// The `cargo check` of one package.
struct Check<'a> {
    root: &'a Path,
    /// The flags that choose the edited targets. `None` is the library and the binaries.
    targets: BTreeSet<Option<&'static str>>,
    features: &'a clap_cargo::Features,
}

/// Makes `changes` to the `edited` files, unless a package that built before then does not.
pub(crate) fn apply_checked(
    changes: &[Change],
    edited: &[&Source],
    features: &clap_cargo::Features,
    reporter: &Reporter,
) -> Result<()> {
    let mut checks = BTreeMap::new();
    for source in edited {
        let Some(package) = &source.package else {
            continue;
        };
        let check = checks.entry(&package.root).or_insert_with(|| Check {
            root: &package.root,
            targets: BTreeSet::new(),
            features,
        });
        let folder = package.top_folder(&source.path);
        check.targets.insert(match folder.and_then(Path::to_str) {
            Some("examples") => Some("--examples"),
            Some("tests") => Some("--tests"),
            Some("benches") => Some("--benches"),
            _ => None,
        });
    }
    let locks: Vec<_> = checks.values().filter_map(Check::lock_file).collect();
    let builds = |check: &Check<'_>| check.run("before", reporter).is_ok();
    let built_before: Vec<_> = checks.values().map(builds).collect();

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
                let first_error = errors.lines().find(|line| line.starts_with("error"));
                let cause = first_error.unwrap_or(&errors);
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
        cargo.args([subcommand, "--manifest-path"]);
        cargo.arg(self.root.join(MANIFEST));
        // The package's own `.cargo/config.toml` may be what finds libtorch.
        cargo.current_dir(self.root);
        cargo
    }

    /// On failure, gives what cargo printed.
    fn run(&self, moment: &str, reporter: &Reporter) -> Result<(), String> {
        let root = self.root.display();
        reporter.status("Checking", &format!("{root} {moment} the edit"));
        for targets in &self.targets {
            let mut cargo = self.cargo("check");
            cargo.args(["--quiet", "--color", "never"]).args(targets);
            if self.features.all_features {
                cargo.arg("--all-features");
            }
            if self.features.no_default_features {
                cargo.arg("--no-default-features");
            }
            for feature in &self.features.features {
                cargo.args(["--features", feature]);
            }
            output_of(cargo)?;
        }
        Ok(())
    }

    fn lock_file(&self) -> Option<LockFile> {
        let mut locate = self.cargo("locate-project");
        locate.args(["--workspace", "--message-format", "plain"]);
        let manifest = output_of(locate).ok()?;
        let path = Path::new(&manifest).with_file_name("Cargo.lock");
        let bytes = fs::read(&path).ok();
        Some(LockFile { path, bytes })
    }
}

/// What cargo prints: its result if it succeeds, and else its errors.
fn output_of(mut cargo: Command) -> Result<String, String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    match cargo.output() {
        Ok(output) if output.status.success() => Ok(text(&output.stdout)),
        Ok(output) => Err(text(&output.stderr)),
        Err(error) => Err(format!("cannot run cargo: {error}")),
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
