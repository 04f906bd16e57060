//! `cargo xtask bridge`.

#[path = "../../runtime/bridge/build/stamp.rs"]
mod stamp;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use toml_edit::DocumentMut;

use crate::command::{Run, cargo, checkout};
use crate::venv::cache;

/// Generates the C++ side of the bridge's declarations.
pub(crate) fn run() -> Result<()> {
    let bridge = checkout().join("runtime/bridge");
    let declarations = fs::read_to_string(bridge.join(stamp::DECLARATIONS))?;
    let mut generator = Command::new(generator()?);
    let cpp = generator
        .current_dir(&bridge)
        .arg(stamp::DECLARATIONS)
        .read()?;
    let text = format!("{}\n{cpp}", stamp::first_line(&declarations));
    Ok(fs::write(bridge.join(stamp::GENERATED), text)?)
}

/// cxx's generator, of the version that the bridge is pinned to. It is installed once.
fn generator() -> Result<PathBuf> {
    let manifest = fs::read_to_string(checkout().join("runtime/bridge/Cargo.toml"))?;
    let manifest: DocumentMut = manifest.parse()?;
    let requirement = manifest["dependencies"]["cxx"].as_str();
    let version = requirement.and_then(|text| text.strip_prefix('='));
    let version = version.context("the bridge must pin cxx to one version")?;

    let root = cache()?.join(format!("cxxbridge-{version}"));
    let program = root.join("bin/cxxbridge");
    if !program.is_file() {
        let mut install = cargo();
        install.args(["install", "--debug", "--locked", "cxxbridge-cmd"]);
        install.args(["--version", version, "--root"]).arg(&root);
        install.run()?;
    }
    Ok(program)
}
