//! The Rust that builds a package, which may be older than the one that built this program.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};

/// The oldest Rust that builds the runtime. All of the project's crates share it.
const OLDEST_RUST: &str = env!("CARGO_PKG_RUST_VERSION");

pub(crate) struct Toolchain {
    /// Such as `1.88.0` or `1.90.0-nightly`.
    release: String,
    /// The platform that it runs on.
    pub(crate) host: String,
}

impl Toolchain {
    /// Asks in `folder`, where a `rust-toolchain.toml` may choose. Without a compiler there is none.
    pub(crate) fn in_folder(folder: &Path) -> Option<Self> {
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
        let output = rustc.arg("-vV").current_dir(folder).output().ok()?;
        let printed = String::from_utf8(output.stdout).ok()?;
        let field = |name: &str| printed.lines().find_map(|line| line.strip_prefix(name));
        Some(Self {
            release: field("release: ")?.to_owned(),
            host: field("host: ")?.to_owned(),
        })
    }

    pub(crate) fn require_support(&self) -> Result<()> {
        if let Some(present) = major_and_minor(&self.release)
            && Some(present) < major_and_minor(OLDEST_RUST)
        {
            bail!(
                "tch-checkpoint needs Rust {OLDEST_RUST} or later, but this project builds with \
                 {}; nothing was changed. Run `rustup update`, or raise the version in the \
                 project's rust-toolchain.toml",
                self.release
            );
        }
        Ok(())
    }
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
