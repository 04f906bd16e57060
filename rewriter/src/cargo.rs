//! Starts cargo.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Metadata, MetadataCommand};

/// Cargo in a package's folder, whose own `.cargo/config.toml` may be what finds libtorch.
pub(crate) fn cargo(folder: &Path, subcommand: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(folder);
    cargo.args([subcommand, "--color", "never"]);
    cargo
}

/// What cargo prints if it succeeds. The error is the first that it gave.
pub(crate) fn output_of(cargo: &mut Command) -> Result<String> {
    let output = cargo.output().context("cannot run cargo")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", first_error(&errors));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(crate) fn first_error(printed: &str) -> &str {
    let error = printed.lines().find(|line| line.starts_with("error"));
    error.unwrap_or(printed.trim_end())
}

/// What cargo printed, without the progress that came before its first error.
pub(crate) fn from_first_error(printed: &str) -> String {
    let lines = printed
        .lines()
        .skip_while(|line| !line.starts_with("error"));
    Vec::from_iter(lines).join("\n")
}

/// The members of the workspace around `folder`. This resolves nothing and writes nothing.
pub(crate) fn members(folder: &Path) -> Result<Metadata> {
    let json = output_of(cargo(folder, "metadata").args(["--format-version=1", "--no-deps"]))?;
    Ok(MetadataCommand::parse(json)?)
}
