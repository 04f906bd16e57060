//! Checks that folders, modules and the runtime's layers import one way only.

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

/// The folders of `runtime/src`. Each imports only those before it.
const LAYERS: [&str; 8] = [
    "base", "graph", "plan", "store", "record", "replay", "engine", "api",
];
const LAYERS_WITHOUT_TENSORS: [&str; 3] = ["base", "graph", "plan"];
/// All that those layers may take from the bridge.
const PLAIN_DATA: [&str; 6] = ["Argument", "Device", "Error", "Layout", "Result", "Schema"];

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

fn breaches_of_layers(source: &Crate) -> Vec<String> {
    let order = LAYERS.join(", ");
    let strays = source
        .top_level_files()
        .filter(|name| !LAYERS.contains(name));
    let mut problems = Vec::from_iter(
        strays.map(|name| format!("`{name}` is in no layer; move it into one of {order}")),
    );
    let rank = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    for Reference {
        module,
        target,
        place,
    } in source.references()
    {
        let Some(own) = module.get(1).and_then(|name| rank(name)) else {
            continue;
        };
        let layer = LAYERS[own];
        let is_tensor = match &Vec::from_iter(target.iter().map(String::as_str))[..] {
            ["crate", other, ..] if rank(other).is_none_or(|other| other > own) => {
                problems.push(format!(
                    "`{layer}` imports `{other}`, which is not before it among {order}: {place}"
                ));
                false
            }
            ["tch", ..] => true,
            ["tch_checkpoint_bridge", item, ..] => !PLAIN_DATA.contains(item),
            _ => false,
        };
        if is_tensor && LAYERS_WITHOUT_TENSORS.contains(&layer) {
            problems.push(format!("`{layer}` must work without tensors: {place}"));
        }
    }
    problems
}

#[cfg(test)]
mod tests;
