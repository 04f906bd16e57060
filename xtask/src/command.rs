//! Running other programs, above all cargo and git in the checkout.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Metadata, MetadataCommand};

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo, started in the checkout as if from a shell.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(checkout());
    // Cargo set these for this program. Some build scripts watch them, and would run again.
    let inherited = ["CARGO_PKG_", "CARGO_MANIFEST_"];
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if inherited.iter().any(|prefix| text.starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// The compiler that cargo uses.
pub(crate) fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
}

/// What cargo knows of this workspace, without its dependencies.
pub(crate) fn workspace() -> Result<Metadata> {
    metadata(cargo(), "--no-deps")
}

/// The sources of a dependency of the project that `cargo` starts in, fetched if need be.
pub fn dependency(cargo: Command, name: &str) -> Result<PathBuf> {
    let packages = metadata(cargo, "--filter-platform=host-tuple")?.packages;
    let package = packages.iter().find(|package| package.name == name);
    let folder = package.and_then(|package| package.manifest_path.parent());
    Ok(folder
        .with_context(|| format!("{name} is not a dependency"))?
        .into())
}

fn metadata(mut cargo: Command, flag: &str) -> Result<Metadata> {
    let json = cargo
        .args(["metadata", "--format-version=1", flag])
        .read()?;
    Ok(MetadataCommand::parse(json)?)
}

/// The files that git tracks or would track: those with these names, or else all.
pub fn sources(patterns: &[&str]) -> Result<Vec<String>> {
    let mut git = Command::new("git");
    git.current_dir(checkout());
    git.args(["ls-files", "--cached", "--others", "--exclude-standard"]);
    let listed = git.args(patterns).read()?;
    let present = listed
        .lines()
        .filter(|path| checkout().join(path).is_file());
    Ok(present.map(str::to_owned).collect())
}

/// Ways to run a command that must succeed.
pub(crate) trait Run {
    /// Runs it with this program's output.
    fn run(&mut self) -> Result<()>;

    /// Runs it and returns its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        check(self, status)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| cannot_start(self))?;
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        check(self, output.status).inspect_err(|_| eprint!("{text}"))?;
        Ok(text)
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

fn check(command: &Command, status: ExitStatus) -> Result<()> {
    let name = Path::new(command.get_program()).file_name();
    let words = name.into_iter().chain(command.get_args().take(3));
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    ensure!(status.success(), "`{}` failed ({status})", words.join(" "));
    Ok(())
}
