//! `cargo xtask test`.

use std::ffi::OsString;
use std::fmt;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::setup::Setup;

/// Tests that run Python have this in their name.
const NEEDS_PYTHON: &str = "pytorch";

/// Runs the workspace's tests.
pub(crate) fn run(setup: &Setup, arguments: &[OsString]) -> Result<()> {
    let mut cargo = setup.cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]);
    if !setup.is_pinned_wheel() {
        eprintln!("Dry CUDA is made for the pinned wheel, so its tests are left out");
        cargo.arg("--exclude=tch-checkpoint-dry-cuda");
    }
    cargo.arg("--").args(arguments);
    if setup.python().is_none() {
        eprintln!("LIBTORCH comes without Python, so tests named *{NEEDS_PYTHON}* are left out");
        cargo.args(["--skip", NEEDS_PYTHON]);
    }
    with_totals(&mut cargo)
}

/// Runs a `cargo test` command, and closes with the sum of the test binaries' results.
pub(crate) fn with_totals(cargo: &mut Command) -> Result<()> {
    // Tests run side by side, and libtorch's idle threads would spin on each other's cores.
    cargo.env("OMP_WAIT_POLICY", "passive");
    let cargo = cargo.stdout(Stdio::piped()).spawn();
    let mut cargo = cargo.context("cannot start cargo")?;
    let output = cargo.stdout.take().context("cannot read cargo's output")?;
    let mut totals = Totals::default();
    for line in BufReader::new(output).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        totals.count(&line);
    }
    let status = cargo.wait()?;
    println!("{totals}");
    ensure!(status.success(), "`cargo test` failed");
    Ok(())
}

#[derive(Default)]
struct Totals {
    passed: usize,
    failed: usize,
    ignored: usize,
}

impl Totals {
    fn count(&mut self, line: &str) {
        let Some(result) = line.strip_prefix("test result: ") else {
            return;
        };
        let words: Vec<_> = result.split([' ', ';']).collect();
        let before = |word: &str| {
            let pair = words.windows(2).find(|pair| pair[1] == word);
            pair.and_then(|pair| pair[0].parse().ok()).unwrap_or(0)
        };
        self.passed += before("passed");
        self.failed += before("failed");
        self.ignored += before("ignored");
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            passed,
            failed,
            ignored,
        } = self;
        write!(
            f,
            "total: {passed} passed, {failed} failed, {ignored} skipped"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_add_up_the_result_lines() {
        let mut totals = Totals::default();
        totals.count("test result: ok. 12 passed; 0 failed; 1 ignored; 0 measured");
        totals.count("test 7 passed ... ok");
        totals.count("test result: FAILED. 3 passed; 2 failed; 0 ignored; 0 measured");
        assert_eq!(totals.to_string(), "total: 15 passed, 2 failed, 1 skipped");
    }
}
