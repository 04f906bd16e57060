//! `cargo xtask acceptance`.

use anyhow::Result;

use crate::command::{Run, checkout, dependency};
use crate::outside::{Outside, copy_folder};
use crate::release::Release;
use crate::wheel::Wheel;

/// Rewrites rust-bert as published, and runs the program that compares it with the original.
pub(crate) fn run() -> Result<()> {
    let wheel = Wheel::of(Release::OF_RUST_BERT)?;
    let cargo = || wheel.cargo();
    let outside = Outside::with("acceptance", &cargo)?;
    let mut install = outside.install();
    install.args(["--locked", "--path"]);
    install.arg(checkout().join("rewriter")).run()?;

    let copy = outside.project().join("rust-bert");
    copy_folder(&dependency(outside.cargo(), "rust-bert")?, &copy)?;
    // These choose only how the rewriter checks its edit: without compiling the C++ once more.
    outside.rewrite(&copy, &["--no-default-features", "--features=doc-only"])?;

    outside.lock_like(&copy)?;
    let mut add = outside.cargo();
    add.args([
        "add",
        "--quiet",
        "--rename=rewritten",
        "--no-default-features",
    ]);
    add.arg("--path").arg(&copy).run()?;
    let mut add = outside.cargo();
    add.args(["add", "--quiet", "--path"]);
    add.arg(checkout().join("examples")).run()?;
    outside.lint_and_run()
}
