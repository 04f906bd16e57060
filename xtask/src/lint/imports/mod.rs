//! Checks that folders, modules and the runtime's files import one way only.

use std::path::Path;

use anyhow::{Result, ensure};
use cargo_metadata::{DependencyKind, Package};

use super::circle::Imports;
use super::paths::{Crate, Reference};
use crate::command::{checkout, workspace};

const RUNTIME: &str = "tch-checkpoint";
const SYNTAX: &str = "tch-checkpoint-syntax";
/// C++ calls back into it, so its declarations and its wrappers name each other.
const BRIDGE: &str = "tch-checkpoint-bridge";

/// The folders of the runtime's core. Each imports only those before it.
const CORE: [&str; 10] = [
    "base", "op", "graph", "report", "storage", "keep", "step", "tape", "engine", "site",
];
/// These use the core, and the core never names them.
const ADD_ONS: [&str; 7] = [
    "loss",
    "offload",
    "ranks",
    "reentrant",
    "sequential",
    "slices",
    "tiles",
];
/// The list of the add-ons that an option switches on. Only the core's last folder may read it.
const LIST_OF_ADD_ONS: &str = "add_ons";
const WITHOUT_TENSORS: [&str; 3] = ["base", "op", "graph"];
/// All that those folders may take from tch and from the bridge.
const PLAIN_DATA: [&str; 7] = [
    "Argument", "Device", "Error", "Kind", "Layout", "Result", "Schema",
];

pub(super) fn check() -> Result<()> {
    let packages = workspace()?.packages;
    let mut problems = Vec::from_iter(circle_of_folders(checkout(), &dependencies(&packages)));
    let packages = packages.iter().filter(|package| package.name != BRIDGE);
    for package in packages {
        for target in &package.targets {
            let source = Crate::read(checkout(), target.src_path.as_std_path())?;
            problems.extend(circle_within(&source, &["crate"]));
            if package.name == SYNTAX && target.is_lib() {
                problems.extend(circle_within(&source, &["crate", "find"]));
            }
            if package.name == RUNTIME && target.is_lib() {
                problems.extend(breaches_of_layers(&source));
                problems.extend(circle_of_files(&source));
            }
        }
    }
    ensure!(
        problems.is_empty(),
        "imports must go one way:\n  {}",
        problems.join("\n  ")
    );
    Ok(())
}

/// Each package's manifest, with the folder of each package that its own code needs.
fn dependencies(packages: &[Package]) -> Vec<(&Path, &Path)> {
    let mut pairs = Vec::new();
    for package in packages {
        for dependency in &package.dependencies {
            if let (DependencyKind::Normal, Some(folder)) = (dependency.kind, &dependency.path) {
                pairs.push((package.manifest_path.as_std_path(), folder.as_std_path()));
            }
        }
    }
    pairs
}

fn circle_of_folders(base: &Path, dependencies: &[(&Path, &Path)]) -> Option<String> {
    let shown = |path: &Path| {
        path.strip_prefix(base)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    let top = |path: &str| path.split('/').next().unwrap_or(path).to_owned();
    let mut imports = Imports::default();
    for (manifest, folder) in dependencies {
        let (manifest, folder) = (shown(manifest), shown(folder));
        let place = format!("`{folder}` in {manifest}");
        imports.add(&top(&manifest), &top(&folder), &place);
    }
    let circle = imports.circle()?;
    Some(format!("the top-level folders form a circle: {circle}"))
}

/// A circle among the modules right inside `parent`.
fn circle_within(source: &Crate, parent: &[&str]) -> Option<String> {
    let mut imports = Imports::default();
    for Reference {
        module,
        target,
        place,
    } in source.references()
    {
        if let (Some(importer), Some(imported)) = (
            child(source, parent, &module),
            child(source, parent, &target),
        ) {
            imports.add(importer, imported, &place);
        }
    }
    let circle = imports.circle()?;
    Some(format!(
        "the modules of `{}` form a circle: {circle}",
        parent.join("::")
    ))
}

/// The module right inside `parent` that `path` leads through.
fn child<'a>(source: &Crate, parent: &[&str], path: &'a [String]) -> Option<&'a str> {
    let module = path.get(..=parent.len())?;
    let (name, above) = module.split_last()?;
    (above == parent && source.has_module(module)).then_some(name)
}

/// A circle among any of a crate's files, be they siblings or a parent and its child.
fn circle_of_files(source: &Crate) -> Option<String> {
    let mut imports = Imports::default();
    for reference in source.references() {
        if let Some(importer) = source.file_of(&reference.module)
            && let Some(imported) = source.file_of(&reference.target)
        {
            imports.add(importer, imported, &reference.place);
        }
    }
    Some(format!("these files form a circle: {}", imports.circle()?))
}

fn breaches_of_layers(source: &Crate) -> Vec<String> {
    let mut problems = Vec::new();
    for name in source.top_level_files() {
        if !CORE.contains(&name) && !ADD_ONS.contains(&name) && name != LIST_OF_ADD_ONS {
            problems.push(format!(
                "`{name}` is neither a folder of the core nor an add-on"
            ));
        }
    }
    for reference in source.references() {
        let Some(folder) = reference.module.get(1) else {
            continue;
        };
        let target = Vec::from_iter(reference.target.iter().map(String::as_str));
        if let Some(problem) = breach_by_import(folder, &target) {
            problems.push(format!("{problem}: {}", reference.place));
        }
    }
    problems
}

/// What is wrong with a top-level `folder` naming this path, if anything is.
fn breach_by_import(folder: &str, target: &[&str]) -> Option<String> {
    let rank = |name: &str| CORE.iter().position(|known| *known == name);
    let own_rank = rank(folder)?;
    match target {
        ["crate", LIST_OF_ADD_ONS, ..] if own_rank == CORE.len() - 1 => None,
        ["crate", other, ..] if ADD_ONS.contains(other) => Some(format!(
            "`{folder}` is in the core, and names the add-on `{other}`"
        )),
        ["crate", other, ..] if rank(other).is_none_or(|other| other > own_rank) => Some(format!(
            "`{folder}` imports `{other}`, which is not before it among {}",
            CORE.join(", ")
        )),
        ["tch" | "tch_checkpoint_bridge", item, ..]
            if WITHOUT_TENSORS.contains(&folder) && !PLAIN_DATA.contains(item) =>
        {
            Some(format!("`{folder}` must work without tensors"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
