//! `cargo xtask bench`, and the programs that the benchmarks start.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::built::Built;
use crate::command::{Run, cargo, checkout};
use crate::dry;
use crate::setup::Setup;
use crate::source::REWRITER;

/// Builds the benchmark's Rust side with optimisations, and hands it to the Python driver.
pub fn run(setup: &Setup, arguments: &[OsString]) -> Result<()> {
    let python = setup.python();
    let python = python.context("the benchmark needs PyTorch, but LIBTORCH comes without it")?;
    if asks_for_dry_cuda(arguments) {
        // It measures no time, so it needs no optimised build.
        let built = Built::workspace(setup.cargo())?;
        return dry_driver(&built, python)?.args(arguments).run();
    }
    let mut build = setup.cargo();
    build.args(["build", "--release", "--package", "tch-checkpoint-bench"]);
    build.args(["--bin", "bench"]);
    driver(&Built::by(build)?, python)?.args(arguments).run()
}

/// The driver, set to start the Rust side in `built` and to write into `target/bench`.
pub fn driver(built: &Built, python: &Path) -> Result<Command> {
    script(built, python, "bench.py", "bench")
}

/// The same for the benchmark on dry CUDA.
pub fn dry_driver(built: &Built, python: &Path) -> Result<Command> {
    let mut driver = script(built, python, "dry.py", "dry-bench")?;
    driver.arg("--run-worker").arg(built.path("whole-run")?);
    dry::preload(built, &mut driver)?;
    Ok(driver)
}

/// Builds the rewriter with optimisations, as a user installs it, and returns its path.
pub fn optimised_rewriter() -> Result<PathBuf> {
    let mut build = cargo();
    build.args(["build", "--release", "--package", REWRITER]);
    Ok(Built::by(build)?.path(REWRITER)?.to_owned())
}

fn asks_for_dry_cuda(arguments: &[OsString]) -> bool {
    let is_joined = arguments.iter().any(|word| word == "--device=dry");
    is_joined || arguments.windows(2).any(|pair| pair == ["--device", "dry"])
}

fn script(built: &Built, python: &Path, name: &str, worker: &str) -> Result<Command> {
    let mut driver = built.with_libtorch(python)?;
    driver.arg(checkout().join("bench/driver").join(name));
    driver.arg("--worker").arg(built.path(worker)?);
    driver.arg("--output").arg(checkout().join("target/bench"));
    Ok(driver)
}
