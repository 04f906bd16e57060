//! Adds the runtime wherever a package has tch.

use std::path::Path;

use anyhow::Result;
use toml_edit::{Array, InlineTable, Value};

use super::origin::{self, RUNTIME};
use super::tch::{self, CRATES_IO};
use super::upgrade::{Need, upgrade};
use super::{alias, features, lines};
use crate::args::Args;
use crate::change::Changes;
use crate::manifest::{Dependency, Manifest};
use crate::package::Package;
use crate::report::Reporter;
use crate::toolchain::Toolchain;

/// The crates that run for each operator, and are slow unless they are optimised.
const OPTIMISED: [&str; 2] = [RUNTIME, "tch-checkpoint-bridge"];
const OPT_LEVEL: i64 = 2;

/// Gives `package` what it lacks to build its `files`, which have sites.
pub(crate) fn add(
    package: &Package,
    files: &[&Path],
    need: Need,
    args: &Args,
    changes: &mut Changes,
    reporter: &Reporter,
) -> Result<()> {
    if package.manifest.package_name() == Some(RUNTIME) {
        return Ok(());
    }
    if let Some(toolchain) = Toolchain::in_folder(&package.root) {
        toolchain.require_support()?;
    }
    let declared = tch::declared_in(package);
    let mut runtimes = package.dependencies_on(RUNTIME);
    let runtime = match runtimes.first() {
        Some(present) => present.clone(),
        None => new_runtime(package, args)?,
    };
    let found = tch::find(package, &declared[0], &args.cargo, reporter);
    found.require_support(&runtime)?;

    let had = runtimes.len();
    for tch in &declared {
        if !runtimes.iter().any(|runtime| covers(runtime, tch)) {
            let added = beside(tch, &runtime);
            changes.edit(&package.manifest.path(), |text| with(text, &added, tch))?;
            runtimes.push(added);
        }
    }
    let root = &package.workspace;
    for (name, place) in found.patches(&root.folder) {
        changes.edit(&root.path(), |text| with_patch(text, name, place))?;
    }
    if had == 0 {
        changes.edit(&root.path(), with_profile)?;
    }
    // A new entry of the package's own names the runtime that this run was told to use.
    for runtime in &runtimes {
        if had > 0 || runtime.entry.contains_key("workspace") {
            upgrade(package, runtime, need, args, changes, reporter)?;
        }
    }
    alias::add(package, files, changes)
}

fn new_runtime(package: &Package, args: &Args) -> Result<Dependency> {
    let shared = ["workspace", "dependencies"];
    if let Some((key, resolved)) = package.workspace.entry_for(RUNTIME, &shared) {
        let entry = InlineTable::from_iter([("workspace", true)]);
        return Ok(Dependency {
            resolved,
            ..Dependency::plain(key, entry)
        });
    }
    let named = args.runtime.as_deref();
    let entry = named.map_or_else(origin::of_this_tool, origin::named)?;
    Ok(Dependency::plain(RUNTIME, entry))
}

/// Whether each build that has `tch` has `runtime`, or the user has chosen otherwise.
fn covers(runtime: &Dependency, tch: &Dependency) -> bool {
    runtime.table() == tch.table()
        || ((runtime.platform.is_none() || runtime.platform == tch.platform)
            && (!runtime.is_for_development || tch.is_for_development)
            && (!runtime.is_optional() || tch.is_optional()))
}

/// `runtime` in the table of `tch`, and as optional.
fn beside(tch: &Dependency, runtime: &Dependency) -> Dependency {
    let mut entry = runtime.entry.clone();
    entry.remove("optional");
    if tch.is_optional() {
        entry.insert("optional", true.into());
    }
    entry.fmt();
    Dependency {
        platform: tch.platform.clone(),
        is_for_development: tch.is_for_development,
        entry,
        ..runtime.clone()
    }
}

fn with(text: &str, runtime: &Dependency, tch: &Dependency) -> Result<String> {
    let entry = Value::from(runtime.entry.clone());
    let mut text = lines::insert(text, &runtime.table(), &runtime.key, &entry)?;
    if !tch.is_optional() {
        return Ok(text);
    }
    let manifest = parsed(&text)?;
    let item = format!("dep:{}", runtime.key);
    let done = features::naming(&manifest, &runtime.key);
    for feature in features::naming(&manifest, &tch.key) {
        if !done.contains(&feature) {
            text = lines::push(&text, feature, &item)?;
        }
    }
    if features::is_implicit(&manifest, &tch.key) {
        let list = Array::from_iter([format!("dep:{}", tch.key), item]);
        text = lines::insert(&text, &["features"], &tch.key, &list.into())?;
    }
    Ok(text)
}

fn with_patch(text: &str, name: &str, place: InlineTable) -> Result<String> {
    let table = ["patch", CRATES_IO];
    match parsed(text)?.entry_for(name, &table) {
        Some(_) => Ok(text.to_owned()),
        None => lines::insert(text, &table, name, &place.into()),
    }
}

/// Leaves a profile alone that optimises these crates already, or says anything else about them.
fn with_profile(text: &str) -> Result<String> {
    let manifest = parsed(text)?;
    let level = manifest.get(&["profile", "dev", "package", "*", "opt-level"]);
    let level = level.or_else(|| manifest.get(&["profile", "dev", "opt-level"]));
    let mut text = text.to_owned();
    if level.is_some_and(|level| level.as_integer() != Some(0)) {
        return Ok(text);
    }
    let table = ["profile", "dev", "package"];
    for name in OPTIMISED {
        if manifest.entry_for(name, &table).is_none() {
            let mut entry = InlineTable::from_iter([("opt-level", OPT_LEVEL)]);
            // Debug information makes optimised code much slower to compile.
            entry.insert("debug", false.into());
            entry.fmt();
            text = lines::insert(&text, &table, name, &entry.into())?;
        }
    }
    Ok(text)
}

/// For questions in which the manifest's folder plays no part.
fn parsed(text: &str) -> Result<Manifest> {
    Manifest::parse(Path::new(""), text)
}
