//! Gives a package that has an older runtime the one that its sources need.
//!
//! Only the manifest changes here. It then asks for a version that the locked runtime does not
//! have, which makes cargo fetch another.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cargo_metadata::semver::{Version, VersionReq};
use toml_edit::{DocumentMut, InlineTable, Item, TableLike, Value};

use super::lines::MARK;
use super::origin::{self, PLACE_KEYS, RUNTIME, bare, place_of};
use crate::args::Args;
use crate::change::Changes;
use crate::lock::locked_in;
use crate::manifest::{Dependency, text_of};
use crate::package::Package;
use crate::report::Reporter;
use crate::text::as_unix_text;

/// The first runtime that has all that this rewriter writes.
const NEEDED: Version = Version::new(0, 3, 0);

/// No earlier runtime compiles this.
const ONLY_IN_NEEDED: &str = "tch_checkpoint::cross_entropy!";

/// The first release lacks these, and the second has the same version number, 0.1.0. So they count
/// where a run adds them, while code that has them already is taken to build. The attribute is among
/// them because the runtime, and not this program, finds its sites.
const LACKING_IN_FIRST_RELEASE: [&str; 8] = [
    "tch_checkpoint::checkpoint",
    "tch_checkpoint::add_layers!",
    "tch_checkpoint::each_round!",
    "tch_checkpoint::round!",
    "tch_checkpoint::tile!",
    "distribute_saved_activations",
    "peak =",
    "tile =",
];

/// The keys that tie an entry to one state of the runtime.
const PINS: [&str; 3] = ["path", "rev", "tag"];

/// What rewritten sources ask of the runtime. The order is that of strength.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// Whichever runtime the package has will do.
    Nothing,
    /// They needed the newer one before this run too.
    Standing,
    /// This run makes them need the newer one.
    New,
}

impl Need {
    pub(crate) fn of(old_source: &str, new_source: &str) -> Self {
        let is_added =
            |words: &str| new_source.matches(words).count() > old_source.matches(words).count();
        if is_added(ONLY_IN_NEEDED) || LACKING_IN_FIRST_RELEASE.into_iter().any(is_added) {
            Self::New
        } else if new_source.contains(ONLY_IN_NEEDED) {
            Self::Standing
        } else {
            Self::Nothing
        }
    }
}

/// Changes the entry of `runtime`, which `package` has already, if it does not meet the `need`.
pub(super) fn upgrade(
    package: &Package,
    runtime: &Dependency,
    need: Need,
    args: &Args,
    changes: &mut Changes,
    reporter: &Reporter,
) -> Result<()> {
    let entry = &runtime.resolved;
    let present = present_version(package, entry);
    let is_pinned = PINS.iter().any(|key| entry.contains_key(key));
    let is_too_old = match &present {
        Some(version) => need != Need::Nothing && *version < NEEDED,
        None if need == Need::Nothing => false,
        // Nothing tells the version of a commit that is not locked, so a new need is enough.
        None => !admits(entry, &NEEDED) || (is_pinned && need == Need::New),
    };
    let place = EntryPlace::of(package, runtime);
    if !is_too_old {
        // `cargo add --path` writes the checkout's version, which a later pull leaves behind.
        if let Some(version) = present
            && entry.contains_key("path")
            && !admits(entry, &version)
        {
            place.edit(changes, |entry| {
                set(entry, "version", &format!(">={version}"))
            })?;
        }
        return Ok(());
    }

    let mut origin = None;
    if let Some(named) = &args.runtime {
        origin = Some(origin::named(named)?);
    } else if is_pinned {
        let own = origin::of_this_tool()?;
        let is_same_repository = text_of(entry, "git")
            .is_some_and(|url| text_of(&own, "git").map(bare) == Some(bare(url)));
        if !is_same_repository && !place.is_marked(changes)? {
            bail!(
                "the rewritten code needs {RUNTIME} {NEEDED} or later, but the project names an \
                 older one, {entry}; nothing was changed. Update that, or name another with \
                 --runtime"
            );
        }
        origin = Some(own);
    }
    let reason = format!("{RUNTIME} {NEEDED} or later, which the rewritten code needs");
    reporter.status("Requiring", &reason);
    place.edit(changes, |entry| ask_for_needed(entry, origin.as_ref()))
}

/// The version of the runtime that `entry` names, if its folder or the lock file tells.
fn present_version(package: &Package, entry: &InlineTable) -> Option<Version> {
    if let Some(folder) = text_of(entry, "path") {
        return Package::around(Path::new(folder)).ok()??.version();
    }
    let locked = locked_in(&package.workspace.folder);
    let runtime = locked.into_iter().find(|locked| {
        locked.name == RUNTIME
            && admits(entry, &locked.version)
            && origin::is_same_place(&place_of(&locked.source), entry)
    })?;
    Some(runtime.version)
}

fn admits(entry: &InlineTable, version: &Version) -> bool {
    let requirement = text_of(entry, "version").and_then(|text| VersionReq::parse(text).ok());
    requirement.is_none_or(|requirement| requirement.matches(version))
}

/// Makes `entry` ask for the needed version, from another `origin` if there is one.
fn ask_for_needed(entry: &mut dyn TableLike, origin: Option<&InlineTable>) {
    if let Some(origin) = origin {
        for key in PLACE_KEYS {
            match text_of(origin, key) {
                Some(text) => set(entry, key, text),
                None => drop(entry.remove(key)),
            }
        }
    }
    // A checkout or a branch moves on, and a requirement with an upper bound would then fail.
    if entry.contains_key("path") || entry.contains_key("git") {
        set(entry, "version", &format!(">={NEEDED}"));
    } else {
        set(entry, "version", env!("CARGO_PKG_VERSION"));
    }
}

fn set(entry: &mut dyn TableLike, key: &str, text: &str) {
    match entry.get_mut(key).and_then(Item::as_value_mut) {
        Some(value) => replace(value, text.into()),
        None => drop(entry.insert(key, toml_edit::value(text))),
    }
}

/// Keeps the spaces and the comment around the value.
fn replace(value: &mut Value, mut new: Value) {
    *new.decor_mut() = value.decor().clone();
    *value = new;
}

/// Where the runtime's source is written: in the package's entry, or in the one that it inherits.
struct EntryPlace<'a> {
    manifest: PathBuf,
    keys: Vec<&'a str>,
}

impl<'a> EntryPlace<'a> {
    fn of(package: &Package, runtime: &'a Dependency) -> Self {
        let (manifest, mut keys) = if runtime.entry.contains_key("workspace") {
            (package.workspace.path(), vec!["workspace", "dependencies"])
        } else {
            (package.manifest.path(), runtime.table())
        };
        keys.push(&runtime.key);
        Self { manifest, keys }
    }

    fn item_in<'d>(&self, document: &'d mut DocumentMut) -> Result<&'d mut Item> {
        let mut item = document.as_item_mut();
        for key in &self.keys {
            let table = item.as_table_like_mut();
            let inner = table.and_then(|table| table.get_mut(key));
            item = inner.with_context(|| format!("there is no `{}`", self.keys.join(".")))?;
        }
        Ok(item)
    }

    /// Whether the rewriter wrote the entry.
    fn is_marked(&self, changes: &Changes) -> Result<bool> {
        let mut document = changes.text_of(&self.manifest)?.parse()?;
        let value = self.item_in(&mut document)?.as_value();
        let comment = value.and_then(|value| value.decor().suffix()?.as_str());
        Ok(comment.is_some_and(|comment| comment.contains(MARK)))
    }

    fn edit(&self, changes: &mut Changes, edit: impl FnOnce(&mut dyn TableLike)) -> Result<()> {
        let edit_text = |text: &str| {
            let mut document: DocumentMut = text.parse()?;
            let item = self.item_in(&mut document)?;
            if let Some(value) = item.as_value_mut()
                && let Some(version) = value.as_str()
            {
                let table = InlineTable::from_iter([("version", version)]);
                replace(value, table.into());
            }
            edit(item.as_table_like_mut().context("the entry is no table")?);
            if let Some(table) = item.as_inline_table_mut() {
                table.fmt();
            }
            Ok(document.to_string())
        };
        changes.edit(&self.manifest, |text| as_unix_text(text, edit_text))
    }
}
