//! `cargo xtask lint`.

mod circle;
mod imports;
mod paths;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, checkout, sources};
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
pub(crate) fn run(setup: &Setup) -> Result<()> {
    imports::check()?;

    let tools = Venv::cached("lint-tools", Path::new("python3"), TOOLS)?;
    let tool = |name: &str| {
        let mut tool = Command::new(tools.program(name));
        tool.current_dir(checkout());
        tool
    };
    setup.cargo().args(["fmt", "--all", "--check"]).run()?;
    for file in sources(&UNSEEN_BY_CARGO)? {
        check_format(&file)?;
    }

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
    let python = setup.python();
    let python = python.context("mypy needs PyTorch's types: unset LIBTORCH")?;
    let mut mypy = tool("mypy");
    mypy.arg("--python-executable").arg(python);
    mypy.args(&scripts).run()?;

    let mut clippy = setup.cargo();
    clippy.args(["clippy", "--all-targets"]).args(ALL_RUST);
    clippy.args(["--", "--deny", "warnings"]).run()?;

    let mut doc = setup.cargo();
    doc.args(["doc", "--no-deps"]).args(ALL_RUST);
    doc.env("RUSTDOCFLAGS", "--deny warnings").run()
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
