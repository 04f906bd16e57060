//! `cargo xtask bench`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::built::Built;
use crate::command::{Run, checkout};
use crate::setup::Setup;

/// Builds the benchmark's Rust side with optimisations, and hands it to the Python driver.
pub fn run(setup: &Setup, arguments: &[OsString]) -> Result<()> {
    let python = setup.python();
    let python = python.context("the benchmark needs PyTorch, but LIBTORCH comes without it")?;
    let mut build = setup.cargo();
    build.args(["build", "--release", "--package", "tch-checkpoint-bench"]);
    driver(&Built::by(build)?, python)?.args(arguments).run()
}

/// The driver, set to start the Rust side in `built` and to write into `target/bench`.
pub fn driver(built: &Built, python: &Path) -> Result<Command> {
    let mut driver = built.with_libtorch(python)?;
    driver.arg(checkout().join("examples/bench/driver/bench.py"));
    driver.arg("--worker").arg(built.path("bench")?);
    driver.arg("--output").arg(checkout().join("target/bench"));
    Ok(driver)
}
