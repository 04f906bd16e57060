//! `cargo xtask install-check`.

use std::fs;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use toml_edit::DocumentMut;

use crate::built::Built;
use crate::command::{Run, checkout};
use crate::outside::Outside;
use crate::setup::Setup;
use crate::source::{self, REWRITER, Source};

/// From each `named` source, or else from all: installs the rewriter, and rewrites and trains a model.
pub(crate) fn run(setup: &Setup, named: &[Source]) -> Result<()> {
    let cargo = || setup.cargo();
    let built = Built::workspace(cargo())?;
    let all = Source::value_variants();
    for source in if named.is_empty() { all } else { named } {
        let outside = Outside::with("install", &cargo)?;
        outside.lock_like(checkout())?;
        outside.configure(&built.torch_sys_override()?)?;
        install(&outside, *source)?;
        // The build that follows is the check.
        outside.rewrite(&outside.project(), &["src/model.rs", "--no-verify"])?;
        require_runtime_from(&outside, *source)?;
        outside.lint_and_run()?;
    }
    Ok(())
}

/// A path to this checkout would build too, but not on a stranger's machine.
fn require_runtime_from(outside: &Outside, source: Source) -> Result<()> {
    let key = match source {
        Source::Git => "git",
        Source::Package => "version",
    };
    let text = fs::read_to_string(outside.project().join("Cargo.toml"))?;
    let manifest: DocumentMut = text.parse()?;
    let runtime = manifest["dependencies"].get("tch-checkpoint");
    ensure!(
        runtime.is_some_and(|runtime| runtime.get(key).is_some()),
        "the rewriter did not add the runtime by `{key}`:\n{text}"
    );
    Ok(())
}

fn install(outside: &Outside, source: Source) -> Result<()> {
    let mut install = outside.install();
    match source {
        Source::Git => install.args(["--locked", "--git", &source::git_url()?, REWRITER]),
        Source::Package => {
            source::patch_in_packages(outside)?;
            install.arg("--path").arg(outside.path(REWRITER))
        }
    };
    install.run()
}
