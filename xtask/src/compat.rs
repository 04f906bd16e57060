//! `cargo xtask compat`.

use anyhow::{Result, ensure};

use crate::command::Run;
use crate::pinned::Pinned;
use crate::release::Release;

/// Runs the runtime's tests on the `named` releases, or else on four that span them all.
pub(crate) fn test(named: &[Release]) -> Result<()> {
    let usual = [
        Release::OLDEST,
        Release::OF_RUST_BERT,
        Release::MIDDLE,
        Release::NEWEST,
    ];
    on_each(named, &usual, |pinned| {
        let mut cargo = pinned.cargo()?;
        cargo.args(["test", "--no-fail-fast", "--features=clap,svg"]);
        if pinned.release.has_c10d() {
            cargo.arg("--features=c10d");
        }
        crate::test::with_totals(cargo.arg("--package=tch-checkpoint"))
    })
}

/// Type-checks the runtime's Rust, without libtorch, on the `named` releases or else on all.
pub(crate) fn check(named: &[Release]) -> Result<()> {
    on_each(named, Release::ALL, |pinned| {
        let mut cargo = pinned.cargo_without_libtorch();
        cargo.args(["check", "--all-features", "--features=tch/doc-only"]);
        cargo.arg("--package=tch-checkpoint").run()
    })
}

fn on_each(named: &[Release], usual: &[Release], job: fn(Pinned) -> Result<()>) -> Result<()> {
    let mut failed = Vec::new();
    for release in if named.is_empty() { usual } else { named } {
        println!("On {release}");
        if let Err(error) = Pinned::to(*release).and_then(job) {
            failed.push(format!("on {release}, {error:#}"));
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}
