//! `cargo xtask lint`.

mod circle;
mod imports;
mod paths;

use std::fs::{self, File};
use std::panic::resume_unwind;
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, cargo, checkout, sources};
use crate::setup::Setup;
use crate::venv::Venv;

const TOOLS: &str = include_str!("../requirements/lint.txt");

/// Without `doc-only`, clippy would compile all the C++ a second time.
const ALL_RUST: [&str; 3] = ["--workspace", "--all-features", "--features=tch/doc-only"];

/// Programs that are only compiled beside rewritten code. Clippy sees them there.
const UNSEEN_BY_CARGO: [&str; 3] = [
    "examples/demo/*.rs",
    "tests/end_to_end/programs/*.rs",
    "tests/projects/*.rs",
];

/// Runs each formatter and linter, the quickest first.
pub(crate) fn run() -> Result<()> {
    imports::check()?;
    // Rust's need no libtorch, so they run while the others wait for PyTorch to be installed.
    let others = thread::spawn(cpp_and_python);
    let rust = rust();
    let others = others.join().unwrap_or_else(|panic| resume_unwind(panic));
    rust.and(others)
}

fn rust() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    for file in sources(&UNSEEN_BY_CARGO)? {
        check_format(&file)?;
    }

    let mut clippy = cargo();
    clippy.args(["clippy", "--all-targets"]).args(ALL_RUST);
    clippy.args(["--", "--deny", "warnings"]).run()?;

    let mut doc = cargo();
    doc.args(["doc", "--no-deps"]).args(ALL_RUST);
    doc.env("RUSTDOCFLAGS", "--deny warnings").run()
}

fn cpp_and_python() -> Result<()> {
    let tools = Venv::cached("lint-tools", Path::new("python3"), TOOLS)?;
    let tool = |name: &str| {
        let mut tool = Command::new(tools.program(name));
        tool.current_dir(checkout());
        tool
    };

    let cpp = sources(&["*.cc", "*.h"])?;
    tool("clang-format")
        .args(["--dry-run", "--Werror"])
        .args(cpp)
        .run()?;

    let scripts = sources(&["*.py"])?;
    tool("ruff")
        .args(["format", "--check"])
        .args(&scripts)
        .run()?;
    tool("ruff").arg("check").args(&scripts).run()?;
    let setup = Setup::for_checkout()?;
    let python = setup.python();
    let python = python.context("mypy needs PyTorch's types: unset LIBTORCH")?;
    let mut mypy = tool("mypy");
    mypy.arg("--python-executable").arg(python);
    mypy.args(&scripts).run()
}

/// Through standard input, so that rustfmt does not look for the file's modules.
fn check_format(file: &str) -> Result<()> {
    let path = checkout().join(file);
    let mut rustfmt = Command::new("rustfmt");
    rustfmt.arg("--edition=2024").stdin(File::open(&path)?);
    let is_formatted = rustfmt.read()? == fs::read_to_string(&path)?;
    ensure!(
        is_formatted,
        "run `rustfmt --edition=2024 < {file}` to see its format"
    );
    Ok(())
}
