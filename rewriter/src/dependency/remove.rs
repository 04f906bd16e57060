//! Takes out the lines that were added for the runtime, once nothing uses it.

use std::path::PathBuf;

use anyhow::Result;
use toml_edit::Value;

use super::origin::{CRATE, RUNTIME};
use super::{alias, features, lines};
use crate::change::Changes;
use crate::manifest::Manifest;
use crate::package::Package;
use crate::{cargo, files};

/// The tables that count for a whole workspace.
const SHARED: [&str; 2] = ["patch", "profile"];

/// Adds to the `changes` of an `--undo` what it leaves without a use in `packages`.
pub(crate) fn remove(packages: &[&Package], changes: &mut Changes) -> Result<()> {
    for package in packages {
        remove_from(package, changes)?;
    }
    for package in packages {
        let root = package.workspace.path();
        if changes.text_of(&root)?.contains(lines::MARK) && is_unused_by_members(package, changes) {
            changes.edit(&root, |text| {
                lines::remove(text, |name, _| SHARED.contains(&name[0]))
            })?;
        }
    }
    Ok(())
}

fn remove_from(package: &Package, changes: &mut Changes) -> Result<()> {
    let Some(runtime) = package.dependencies_on(RUNTIME).into_iter().next() else {
        return Ok(());
    };
    let (mut aliased, mut is_used) = (Vec::new(), false);
    for path in sources_of(package)? {
        // What is not text is no Rust.
        let text = changes.text_of(&path).unwrap_or_default();
        let own = alias::without(&text);
        if has_word(&own, CRATE) {
            return Ok(());
        }
        is_used |= has_word(&own, &runtime.crate_name());
        if own != text {
            aliased.push(path);
        }
    }
    for path in aliased {
        changes.edit(&path, |text| Ok(alias::without(text)))?;
    }
    let names_it = |item: &str| item.split(['/', '?']).next() == Some(&runtime.key);
    if is_used || features::items(&package.manifest).any(names_it) {
        return Ok(());
    }
    changes.edit(&package.manifest.path(), |text| {
        let is_runtime = |name: &[&str]| name.last() == Some(&runtime.key.as_str());
        let text = lines::remove(text, |name, _| {
            is_runtime(name) && !SHARED.contains(&name[0])
        })?;
        let left = Manifest::parse(&package.root, &text)?;
        if !left.dependencies_on(RUNTIME, &package.workspace).is_empty() {
            return Ok(text);
        }
        // A feature that only brings tch is the one that cargo makes by itself.
        let is_implicit = |list: &Value| list.as_array().is_some_and(|list| list.len() == 1);
        let text = lines::pull(&text, &format!("dep:{}", runtime.key))?;
        lines::remove(&text, |name, list| {
            name[0] == "features" && is_implicit(list)
        })
    })
}

/// The Rust files in the package's folder, but for those of other packages in it.
fn sources_of(package: &Package) -> Result<Vec<PathBuf>> {
    let is_own = |path: &PathBuf| {
        let mut folders = path.ancestors();
        folders.find(|folder| folder.join(crate::manifest::MANIFEST).is_file())
            == Some(&package.root)
    };
    let files = files::files_in(&package.root)?.into_iter();
    Ok(files.map(|file| file.path).filter(is_own).collect())
}

/// Returns false if it cannot tell, so that the lines stay.
fn is_unused_by_members(package: &Package, changes: &Changes) -> bool {
    let lacks_it = |member: &cargo_metadata::Package| {
        let text = changes.text_of(member.manifest_path.as_ref());
        let manifest = text.and_then(|text| Manifest::parse(&package.root, &text));
        manifest.is_ok_and(|it| it.dependencies_on(RUNTIME, &package.workspace).is_empty())
    };
    cargo::members(&package.root).is_ok_and(|workspace| workspace.packages.iter().all(lacks_it))
}

fn has_word(text: &str, word: &str) -> bool {
    let mut words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.any(|one| one == word)
}
