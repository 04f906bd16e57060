//! Where the runtime comes from, as a manifest says it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, InlineTable};

use crate::package::{package_name, read_manifest};

pub(crate) const RUNTIME: &str = "tch-checkpoint";

/// Reads the value of `--runtime`: a URL, `user@host:path`, or a folder.
pub(crate) fn named(place: &str) -> Result<InlineTable> {
    if place.contains("://") {
        return Ok(in_git(place));
    }
    if let Some((host, path)) = place.split_once(':')
        && host.contains('@')
    {
        return Ok(in_git(&format!("ssh://{host}/{path}")));
    }
    let folder = Path::new(place);
    let found = in_folder(folder).or_else(|| in_folder(&folder.join("runtime")));
    found.with_context(|| {
        format!("there is no {RUNTIME} in `{place}`; give --runtime a checkout of it, or a git URL")
    })
}

/// The repository that `cargo install --git` was given, or else the checkout this was built in.
pub(crate) fn of_this_tool() -> Result<InlineTable> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("runtime");
    let found = installed_from_git().or_else(|| in_folder(&checkout));
    found.with_context(|| {
        format!("cannot tell where {RUNTIME} is; give --runtime a checkout of it, or a git URL")
    })
}

fn installed_from_git() -> Option<InlineTable> {
    let program = std::env::current_exe().ok()?;
    let record = fs::read_to_string(program.parent()?.with_file_name(".crates.toml")).ok()?;
    let record: DocumentMut = record.parse().ok()?;
    // Each key is `NAME VERSION (SOURCE)`.
    let mut keys = record.get("v1")?.as_table()?.iter().map(|(key, _)| key);
    let own = keys.find(|key| key.starts_with(concat!(env!("CARGO_PKG_NAME"), " ")))?;
    Some(in_git(own.split_once("(git+")?.1.strip_suffix(')')?))
}

/// Takes a URL as cargo records it, with or without `?branch=...` and `#revision`.
fn in_git(url: &str) -> InlineTable {
    let (url, revision) = url.split_once('#').unwrap_or((url, ""));
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let reference = match revision {
        "" => query.split_once('='),
        _ => Some(("rev", revision)),
    };
    [("git", url)].into_iter().chain(reference).collect()
}

fn in_folder(folder: &Path) -> Option<InlineTable> {
    let folder = folder.canonicalize().ok()?;
    let (_, manifest) = read_manifest(&folder).ok()?;
    let entry = InlineTable::from_iter([("path", folder.to_str()?)]);
    (package_name(&manifest) == Some(RUNTIME)).then_some(entry)
}
