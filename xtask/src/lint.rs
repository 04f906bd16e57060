//! `cargo xtask lint`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, checkout, sources};
use crate::setup::Setup;
use crate::venv::Venv;

const TOOLS: &str = include_str!("../requirements/lint.txt");

/// Without `doc-only`, clippy would compile all the C++ a second time.
const ALL_RUST: [&str; 3] = ["--workspace", "--all-features", "--features=tch/doc-only"];

/// Runs each formatter and linter, the quickest first.
pub(crate) fn run(setup: &Setup) -> Result<()> {
    let tools = Venv::cached("lint-tools", Path::new("python3"), TOOLS)?;
    let tool = |name: &str| {
        let mut tool = Command::new(tools.program(name));
        tool.current_dir(checkout());
        tool
    };
    setup.cargo().args(["fmt", "--all", "--check"]).run()?;
    // These are no members of the workspace.
    let mut rustfmt = Command::new("rustfmt");
    rustfmt
        .current_dir(checkout())
        .args(["--check", "--edition=2024"]);
    rustfmt.args(sources(&["tests/projects/*.rs"])?).run()?;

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
