//! `cargo xtask floors`.
//!
//! A floor is the oldest version that a requirement admits. One that is too high moves a crate in
//! a user's lock file, and one that is too low lets that lock file break the build. The workspace
//! is locked to recent versions, so only this check builds with the floors.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cargo_metadata::semver::Version;
use cargo_metadata::{Dependency, DependencyKind, Package};
use toml_edit::{Array, InlineTable, value};

use crate::command::{self, Run};
use crate::outside::Outside;

/// The crates that a user may depend on directly.
const LIBRARIES: [&str; 2] = ["tch-checkpoint", "tch-checkpoint-syntax"];

/// Type-checks the libraries, with all features, while each of their dependencies is at its floor.
pub(crate) fn run() -> Result<()> {
    let mut packages = command::workspace()?.packages;
    // The rewriter is a program, and is installed with a lock file of its own.
    packages.retain(|package| package.publish.is_none() && is_library(package));
    let floors = floors_of(&packages)?;

    let outside = Outside::with("floors", &command::cargo)?.building_in("floors");
    outside.edit_manifest(|manifest| {
        for package in &packages {
            if LIBRARIES.contains(&package.name.as_str()) {
                manifest["dependencies"][package.name.as_str()] = value(with_all_features(package));
            }
        }
        // This table counts for versions, but adds no crate and no feature to the build.
        let pins = &mut manifest["target"]["cfg(any())"]["dependencies"];
        for (name, floor) in &floors {
            println!("{name} {floor}");
            pins[name]["version"] = value(format!("={floor}"));
            pins[name]["default-features"] = value(false);
        }
    })?;
    let advice = "a floor is too low: raise it in the manifest that has it";
    outside.cargo().arg("check").run().context(advice)
}

fn is_library(package: &Package) -> bool {
    !package.targets.iter().any(|target| target.is_bin())
}

/// The floor of each crate from the registry. Where two packages differ, the higher one binds.
fn floors_of(packages: &[Package]) -> Result<BTreeMap<&str, Version>> {
    let mut floors = BTreeMap::new();
    for dependency in packages.iter().flat_map(|package| &package.dependencies) {
        if dependency.path.is_none() && dependency.kind != DependencyKind::Development {
            let floor = floor_of(dependency)?;
            let name = dependency.name.as_str();
            if floors.get(name).is_none_or(|other| *other < floor) {
                floors.insert(name, floor);
            }
        }
    }
    Ok(floors)
}

fn floor_of(dependency: &Dependency) -> Result<Version> {
    let bound = dependency.req.comparators.first();
    let bound = bound.with_context(|| format!("{} has no floor", dependency.name))?;
    let (minor, patch) = (bound.minor.unwrap_or(0), bound.patch.unwrap_or(0));
    Ok(Version::new(bound.major, minor, patch))
}

fn with_all_features(package: &Package) -> InlineTable {
    let folder = package.manifest_path.with_file_name("");
    let mut entry = InlineTable::from_iter([("path", folder.as_str())]);
    entry.insert("features", Array::from_iter(package.features.keys()).into());
    entry
}
