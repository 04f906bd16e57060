//! Adds the runtime to a package's manifest.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use toml_edit::{DocumentMut, InlineTable, Item, Table};

use crate::layout::as_unix_text;
use crate::package::{MANIFEST, Package, table_with};

pub(crate) const RUNTIME: &str = "tch-checkpoint";

/// The manifest of `package` with the runtime among its dependencies, if it lacked it.
///
/// `source` is the value of `--runtime`.
pub(crate) fn with_runtime(package: &Package, source: Option<&str>) -> Result<Option<String>> {
    let manifest: DocumentMut = package.manifest_text.parse()?;
    // The runtime goes wherever tch is, so a package that has tch only for examples stays light.
    let table = table_with(&manifest, "tch").unwrap_or("dependencies");
    let is_itself = manifest["package"].get("name").and_then(Item::as_str) == Some(RUNTIME);
    if is_itself
        || table_with(&manifest, RUNTIME)
            .is_some_and(|found| found == table || found == "dependencies")
    {
        return Ok(None);
    }
    let entry = match source {
        Some(source) => named_source(source)?,
        None => own_source()?,
    };
    as_unix_text(&package.manifest_text, |text| add(text, table, entry)).map(Some)
}

fn add(manifest: &str, table: &str, mut entry: InlineTable) -> Result<String> {
    let mut manifest: DocumentMut = manifest.parse()?;
    let tch = manifest.get(table).and_then(|table| table.get("tch"));
    let is_optional = tch.and_then(|tch| tch.get("optional")?.as_bool()) == Some(true);
    if is_optional && enable_with_tch(&mut manifest) {
        entry.insert("optional", true.into());
    }
    let dependencies = manifest.entry(table).or_insert(Item::Table(Table::new()));
    let dependencies = dependencies.as_table_like_mut();
    let dependencies =
        dependencies.with_context(|| format!("`{table}` in {MANIFEST} is not a table"))?;
    let names = || {
        dependencies
            .iter()
            .filter(|(_, item)| item.is_value())
            .map(|(name, _)| name)
    };
    let was_sorted = names().is_sorted() && dependencies.iter().all(|(_, item)| item.is_value());
    dependencies.insert(RUNTIME, toml_edit::value(entry));
    if was_sorted {
        dependencies.sort_values();
    }
    Ok(manifest.to_string())
}

/// Makes each feature that has `dep:tch` bring the runtime too, and says whether there was one.
fn enable_with_tch(manifest: &mut DocumentMut) -> bool {
    let features = manifest
        .get_mut("features")
        .and_then(Item::as_table_like_mut);
    let lists = features
        .into_iter()
        .flat_map(|features| features.iter_mut());
    let lists = lists.filter_map(|(_, list)| list.as_array_mut());
    let with_tch = lists.filter(|list| list.iter().any(|entry| entry.as_str() == Some("dep:tch")));
    with_tch
        .map(|list| list.push(format!("dep:{RUNTIME}")))
        .count()
        > 0
}

fn named_source(source: &str) -> Result<InlineTable> {
    if source.contains("://") {
        return Ok(git_source(source));
    }
    if let Some((host, path)) = source
        .split_once(':')
        .filter(|(host, _)| host.contains('@'))
    {
        return Ok(git_source(&format!("ssh://{host}/{path}")));
    }
    let folder = Path::new(source);
    match [folder.to_owned(), folder.join("runtime")]
        .iter()
        .find_map(|folder| path_source(folder))
    {
        Some(entry) => Ok(entry),
        None => bail!(
            "there is no {RUNTIME} in `{source}`; give --runtime a checkout of it, or a git URL"
        ),
    }
}

/// The repository that `cargo install --git` was given, or else the checkout that this was built in.
fn own_source() -> Result<InlineTable> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("runtime");
    installed_from_git().or_else(|| path_source(&checkout)).with_context(|| {
        format!("the place that this tool came from is gone; name {RUNTIME}'s with --runtime PATH_OR_GIT_URL")
    })
}

fn installed_from_git() -> Option<InlineTable> {
    let program = std::env::current_exe().ok()?;
    let record = fs::read_to_string(program.parent()?.with_file_name(".crates.toml")).ok()?;
    let record: DocumentMut = record.parse().ok()?;
    let mut installed = record
        .get("v1")?
        .as_table()?
        .iter()
        .map(|(package, _)| package);
    let own =
        installed.find(|package| package.split(' ').next() == Some(env!("CARGO_PKG_NAME")))?;
    Some(git_source(own.split_once("(git+")?.1.strip_suffix(')')?))
}

/// Takes a URL as cargo records it, with or without `?branch=...` and `#revision`.
fn git_source(url: &str) -> InlineTable {
    let (url, revision) = url
        .split_once('#')
        .map_or((url, None), |(url, rest)| (url, Some(("rev", rest))));
    let (url, query) = url
        .split_once('?')
        .map_or((url, None), |(url, rest)| (url, rest.split_once('=')));
    [("git", url)]
        .into_iter()
        .chain(revision.or(query))
        .collect()
}

fn path_source(folder: &Path) -> Option<InlineTable> {
    let manifest: DocumentMut = fs::read_to_string(folder.join(MANIFEST))
        .ok()?
        .parse()
        .ok()?;
    let is_runtime = manifest.get("package")?.get("name")?.as_str()? == RUNTIME;
    let folder = folder.canonicalize().ok().filter(|_| is_runtime)?;
    Some([("path", folder.to_str()?)].into_iter().collect())
}
