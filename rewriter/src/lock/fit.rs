//! Brings a lock file up to date with the manifests, and moves no crate that can stay.
//!
//! Cargo does not do this by itself. For a new dependency from git it keeps every locked version,
//! and fails if one is too old. For one from a path or a registry it only prefers the locked
//! versions, and may move more than it must. So there are two stages:
//!
//! 1. While cargo reports a conflict, one more of the locked crates that it names is unlocked.
//! 2. Each crate that has moved is asked back to its old version. Those that cargo refuses are the
//!    ones that had to move.
//!
//! `cargo update` does all the resolving. It reads the registry's index, and downloads no crate.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use cargo_metadata::semver::Version;

use super::file::{Locked, locked_in};
use crate::cargo::{cargo, from_first_error};
use crate::cargo_flags::CargoFlags;

/// These belong to the libtorch that is installed, so they are never unlocked.
const TIED_TO_LIBTORCH: [&str; 2] = ["tch", "torch-sys"];

/// Resolves the dependencies of one workspace.
pub(crate) struct Resolver<'a> {
    /// Where cargo is started.
    pub(crate) folder: &'a Path,
    /// The folder of the lock file.
    pub(crate) root: &'a Path,
    pub(crate) flags: &'a CargoFlags,
}

/// A locked crate that has another version now.
pub(crate) struct Move {
    old: Locked,
    new: Locked,
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { old, new } = self;
        write!(f, "{} v{} -> v{}", old.name, old.version, new.version)
    }
}

impl Resolver<'_> {
    /// Whether the lock file has all that the manifests ask for. This writes nothing.
    pub(crate) fn is_up_to_date(&self) -> bool {
        // A project that builds without the network must not come to need it here. Where the cache
        // cannot tell, `fit` finds out, unless --locked forbids that.
        let from_cache = self.update(&["--workspace", "--locked", "--offline"]);
        from_cache.is_ok()
            || (self.flags.is_locked() && self.update(&["--workspace", "--locked"]).is_ok())
    }

    /// Whether the manifests resolve with no locked crate moved. This writes nothing.
    pub(crate) fn resolves(&self) -> bool {
        self.is_up_to_date() || self.update(&["--workspace", "--dry-run"]).is_ok()
    }

    /// Writes the lock file, and returns the crates that had to move. An error is cargo's own.
    pub(crate) fn fit(&self) -> Result<Vec<Move>> {
        let before = locked_in(self.root);
        self.unlock_until_resolved(&before)?;
        let mut moves = moves_between(&before, &locked_in(self.root));
        // A crate that goes back may free another, so the rest are then asked again.
        while moves.iter().any(|moved| self.take_back(moved).is_ok()) {
            let count = moves.len();
            moves = moves_between(&before, &locked_in(self.root));
            if moves.len() >= count {
                break;
            }
        }
        Ok(moves)
    }

    fn unlock_until_resolved(&self, locked: &[Locked]) -> Result<()> {
        let mut result = self.update(&["--workspace"]);
        let mut unlocked = Vec::new();
        while let Err(error) = result {
            let mut named = conflicting(&error.to_string(), locked).into_iter();
            let Some(next) = named.find(|spec| !unlocked.contains(spec)) else {
                return Err(error);
            };
            unlocked.push(next);
            result = self.update(&Vec::from_iter(unlocked.iter().map(String::as_str)));
        }
        Ok(())
    }

    fn take_back(&self, moved: &Move) -> Result<()> {
        let old_version = moved.old.version.to_string();
        self.update(&[&moved.new.spec(), "--precise", &old_version])
    }

    fn update(&self, arguments: &[&str]) -> Result<()> {
        let mut update = cargo(self.folder, "update");
        update.args(arguments);
        if self.flags.is_offline() && !arguments.contains(&"--offline") {
            update.arg("--offline");
        }
        // Before edition 2024 cargo takes a crate's newest version even if it needs a newer Rust.
        update.env("CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS", "fallback");
        let output = update.output().context("cannot run cargo")?;
        if !output.status.success() {
            bail!(from_first_error(&String::from_utf8_lossy(&output.stderr)));
        }
        Ok(())
    }
}

/// The locked crates that cargo's `error` names and that may move, the likeliest cause first.
///
/// After "previously selected" cargo names the crate in conflict, and then the chain of crates that
/// need it. One of those may pin it to an exact version, as serde does with serde_derive.
fn conflicting(error: &str, locked: &[Locked]) -> Vec<String> {
    if !error.contains("failed to select a version") {
        return Vec::new();
    }
    let (needing, selected) = error
        .split_once("previously selected")
        .unwrap_or((error, ""));
    let mut specs = Vec::new();
    for quoted in selected.split('`').chain(needing.split('`')) {
        for entry in locked {
            // Where a feature is missing, cargo names the crate without its version.
            let is_named =
                quoted == entry.name || quoted == format!("{} v{}", entry.name, entry.version);
            if is_named && may_move(entry) {
                specs.push(entry.spec());
            }
        }
    }
    specs
}

/// A crate from git stays at its commit, which is a choice of the user's.
fn may_move(entry: &Locked) -> bool {
    entry.is_from_a_registry() && !TIED_TO_LIBTORCH.contains(&entry.name.as_str())
}

fn moves_between(before: &[Locked], after: &[Locked]) -> Vec<Move> {
    let mut moves = Vec::new();
    for old in before {
        if !old.is_from_a_registry() || after.contains(old) {
            continue;
        }
        let replaces_it = |new: &&Locked| {
            // Where the series differs, the old crate went and another came for the runtime.
            let is_same_crate = series(&new.version) == series(&old.version) || !may_move(old);
            new.name == old.name && new.source == old.source && is_same_crate
        };
        if let Some(new) = after.iter().find(replaces_it) {
            moves.push(Move {
                old: old.clone(),
                new: new.clone(),
            });
        }
    }
    moves
}

/// A lock file holds one version of each series: 1.x, 0.2.x or 0.0.3.
fn series(version: &Version) -> (u64, u64, u64) {
    match (version.major, version.minor) {
        (0, 0) => (0, 0, version.patch),
        (0, minor) => (0, minor, 0),
        (major, _) => (major, 0, 0),
    }
}
