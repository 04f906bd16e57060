//! Adds the runtime to a package's manifest.

use anyhow::{Context, Result};
use toml_edit::{Array, DocumentMut, InlineTable, TableLike, Value, value};

use crate::origin::{self, RUNTIME};
use crate::package::{MANIFEST, Package, package_name, table_with};
use crate::text::as_unix_text;

/// The manifest of `package` with the runtime among its dependencies, if it lacked it.
///
/// `named` is the value of `--runtime`.
pub(crate) fn with_runtime(package: &Package, named: Option<&str>) -> Result<Option<String>> {
    let manifest: DocumentMut = package.manifest_text.parse()?;
    // The runtime goes wherever tch is, so a package that has tch only for examples stays light.
    let table = table_with(&manifest, "tch").unwrap_or("dependencies");
    let is_there = table_with(&manifest, RUNTIME)
        .is_some_and(|found| found == table || found == "dependencies");
    if is_there || package_name(&manifest) == Some(RUNTIME) {
        return Ok(None);
    }
    let entry = named.map_or_else(origin::of_this_tool, origin::named)?;
    as_unix_text(&package.manifest_text, |text| add(text, table, entry)).map(Some)
}

fn add(manifest: &str, table: &str, mut entry: InlineTable) -> Result<String> {
    let mut manifest: DocumentMut = manifest.parse()?;
    let tch = manifest.get(table).and_then(|table| table.get("tch"));
    let is_optional = tch.and_then(|tch| tch.get("optional")?.as_bool()) == Some(true);
    if is_optional {
        enable_with_tch(&mut manifest)?;
        entry.insert("optional", true.into());
    }
    let dependencies = table_mut(&mut manifest, table)?;
    let was_sorted = dependencies.iter().all(|(_, item)| item.is_value())
        && dependencies.iter().map(|(name, _)| name).is_sorted();
    dependencies.insert(RUNTIME, value(entry));
    if was_sorted {
        dependencies.sort_values();
    }
    Ok(manifest.to_string())
}

/// Makes each feature that brings an optional tch bring the runtime too.
fn enable_with_tch(manifest: &mut DocumentMut) -> Result<()> {
    let runtime = format!("dep:{RUNTIME}");
    let features = table_mut(manifest, "features")?;
    let mut has_implicit_feature = true;
    for list in features
        .iter_mut()
        .filter_map(|(_, list)| list.as_array_mut())
    {
        let entries = || list.iter().filter_map(Value::as_str);
        let names_tch = entries().any(|entry| entry == "dep:tch");
        has_implicit_feature &= !names_tch;
        if names_tch || entries().any(|entry| entry.starts_with("tch/")) {
            list.push(&runtime);
        }
    }
    if has_implicit_feature {
        features.insert("tch", value(Array::from_iter(["dep:tch", &runtime])));
    }
    Ok(())
}

fn table_mut<'m>(manifest: &'m mut DocumentMut, name: &str) -> Result<&'m mut dyn TableLike> {
    let table = manifest.entry(name).or_insert(toml_edit::table());
    let context = || format!("`{name}` in {MANIFEST} is not a table");
    table.as_table_like_mut().with_context(context)
}
