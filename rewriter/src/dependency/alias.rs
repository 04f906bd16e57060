//! Gives a renamed runtime the name that generated code uses, by a line in the crate's root.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::features;
use super::lines::{self, MARK};
use super::origin::{CRATE, RUNTIME};
use crate::cargo;
use crate::change::Changes;
use crate::manifest::{Dependency, Manifest};
use crate::package::Package;

/// Adds the line to each crate that may hold one of `files`.
pub(super) fn add(package: &Package, files: &[&Path], changes: &mut Changes) -> Result<()> {
    let manifest = Manifest::parse(&package.root, &changes.text_of(&package.manifest.path())?)?;
    let runtimes = manifest.dependencies_on(RUNTIME, &package.workspace);
    let Some(name) = (runtimes.first().map(Dependency::crate_name)).filter(|name| name != CRATE)
    else {
        return Ok(());
    };
    let alias = format!("extern crate {name} as {CRATE};");
    let line = format!("{alias} // {MARK}");
    let gate = condition(&manifest, &runtimes).map(|holds| format!("#[cfg({holds})] // {MARK}"));
    let added: Vec<_> = gate.as_deref().into_iter().chain([&*line]).collect();

    let roots = crate_roots(package).context("cannot find the crates that need the runtime")?;
    let holds = |root: &PathBuf, file: &Path| match roots.iter().any(|root| root == file) {
        true => root == file,
        false => root.parent().is_some_and(|folder| file.starts_with(folder)),
    };
    for root in &roots {
        if files.iter().any(|file| holds(root, file)) {
            changes.edit(root, |text| match text.contains(&alias) {
                true => Ok(text.to_owned()),
                false => Ok(lines::with_lines(text, text.len(), &added)),
            })?;
        }
    }
    Ok(())
}

/// `source` without the lines that were added to it.
pub(super) fn without(source: &str) -> String {
    let comment = format!("// {MARK}");
    let (mut marked, mut start) = (Vec::new(), 0);
    for line in source.split_inclusive('\n') {
        if line.trim_end().ends_with(&comment) {
            marked.push(start..start + line.len());
        }
        start += line.len();
    }
    lines::without(source, marked)
}

fn crate_roots(package: &Package) -> Result<Vec<PathBuf>> {
    let mut members = cargo::members(&package.root)?.packages;
    members.retain(|member| Some(member.name.as_str()) == package.manifest.package_name());
    let targets = members.iter().flat_map(|member| &member.targets);
    let roots = targets.filter(|target| !target.is_custom_build());
    Ok(Vec::from_iter(
        roots.filter_map(|target| target.src_path.canonicalize().ok()),
    ))
}

/// When the runtime is there, as `cfg` takes it, unless it always is.
fn condition(manifest: &Manifest, runtimes: &[Dependency]) -> Option<String> {
    let of_one = |runtime: &Dependency| {
        let platform = runtime.platform.as_deref();
        let platform = platform.and_then(|name| name.strip_prefix("cfg(")?.strip_suffix(')'));
        let mut parts = Vec::from_iter(platform.map(str::to_owned));
        if runtime.is_optional() {
            let mut names = features::naming(manifest, &runtime.key);
            if features::is_implicit(manifest, &runtime.key) {
                names.push(&runtime.key);
            }
            let tests = names.iter().map(|name| format!("feature = {name:?}"));
            parts.push(combined("any", tests.collect()));
        }
        (!parts.is_empty()).then(|| combined("all", parts))
    };
    // What examples and tests have says nothing of the library.
    let is_for_development = runtimes.iter().all(|runtime| runtime.is_for_development);
    let alike = (runtimes.iter()).filter(|one| one.is_for_development == is_for_development);
    Some(combined("any", alike.map(of_one).collect::<Option<_>>()?))
}

fn combined(operator: &str, parts: Vec<String>) -> String {
    match &parts[..] {
        [only] => only.clone(),
        _ => format!("{operator}({})", parts.join(", ")),
    }
}
