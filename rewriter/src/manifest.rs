//! A `Cargo.toml`, and the dependencies that it declares.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, InlineTable, Item, Value};

pub(crate) const MANIFEST: &str = "Cargo.toml";
const NORMAL: &str = "dependencies";
const FOR_DEVELOPMENT: &str = "dev-dependencies";

#[derive(Clone)]
pub(crate) struct Manifest {
    pub(crate) folder: PathBuf,
    document: DocumentMut,
}

/// One entry of a table of dependencies.
#[derive(Clone)]
pub(crate) struct Dependency {
    /// What follows `target.` in its table's name.
    pub(crate) platform: Option<String>,
    pub(crate) is_for_development: bool,
    /// The name that the package's code and features know it by.
    pub(crate) key: String,
    /// As it is written.
    pub(crate) entry: InlineTable,
    /// With what it inherits from the workspace, and with an absolute path.
    pub(crate) resolved: InlineTable,
}

impl Manifest {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let context = || format!("cannot read {}", path.display());
        let text = fs::read_to_string(&path).with_context(context)?;
        Self::parse(folder, &text).with_context(context)
    }

    pub(crate) fn parse(folder: &Path, text: &str) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            document: text.parse()?,
        })
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(MANIFEST)
    }

    pub(crate) fn get(&self, keys: &[&str]) -> Option<&Item> {
        (keys.iter()).try_fold(self.document.as_item(), |item, key| item.get(key))
    }

    pub(crate) fn string(&self, keys: &[&str]) -> Option<&str> {
        self.get(keys)?.as_str()
    }

    pub(crate) fn strings(&self, keys: &[&str]) -> impl Iterator<Item = &str> + use<'_> {
        let array = self.get(keys).and_then(Item::as_array);
        array.into_iter().flatten().filter_map(Value::as_str)
    }

    pub(crate) fn entries(&self, keys: &[&str]) -> impl Iterator<Item = (&str, &Item)> + use<'_> {
        let table = self.get(keys).and_then(Item::as_table_like);
        table.into_iter().flat_map(|table| table.iter())
    }

    pub(crate) fn package_name(&self) -> Option<&str> {
        self.string(&["package", "name"])
    }

    /// The manifest in which cargo looks for this one's patches and profiles.
    pub(crate) fn workspace(&self) -> Self {
        let is_root = |root: &Self| {
            let names_this = |list| {
                let mut folders = root.strings(&["workspace", list]);
                folders.any(|folder| self.folder.starts_with(root.folder.join(folder)))
            };
            root.get(&["workspace"]).is_some() && (names_this("members") || !names_this("exclude"))
        };
        let root = match self.string(&["package", "workspace"]) {
            Some(folder) => Self::read(&joined(&self.folder, folder)).ok(),
            None => (self.folder.ancestors())
                .filter_map(|folder| Self::read(folder).ok())
                .find(is_root),
        };
        root.unwrap_or_else(|| self.clone())
    }

    /// Each dependency on the package `name` but those of the build script, the widest first.
    pub(crate) fn dependencies_on(&self, name: &str, workspace: &Self) -> Vec<Dependency> {
        let platforms = self.entries(&["target"]).map(|(name, _)| Some(name));
        let mut found = Vec::new();
        for platform in [None].into_iter().chain(platforms) {
            for kind in [NORMAL, FOR_DEVELOPMENT] {
                for (key, item) in self.entries(&table_name(platform, kind)) {
                    let entry = as_entry(item);
                    let resolved = match workspace.get(&["workspace", NORMAL, key]) {
                        Some(item) if entry.contains_key("workspace") => workspace.resolve(item),
                        _ => self.resolve(item),
                    };
                    if package_of(key, &resolved) == name {
                        found.push(Dependency {
                            platform: platform.map(str::to_owned),
                            is_for_development: kind == FOR_DEVELOPMENT,
                            key: key.to_owned(),
                            entry,
                            resolved,
                        });
                    }
                }
            }
        }
        found
    }

    /// The key and the entry for the package `name` in a table such as `[patch.crates-io]`.
    pub(crate) fn entry_for(&self, name: &str, table: &[&str]) -> Option<(&str, InlineTable)> {
        let mut entries = (self.entries(table)).map(|(key, item)| (key, self.resolve(item)));
        entries.find(|(key, entry)| package_of(key, entry) == name)
    }

    fn resolve(&self, item: &Item) -> InlineTable {
        let mut entry = as_entry(item);
        if let Some(path) = text_of(&entry, "path") {
            let folder = joined(&self.folder, path);
            entry.insert("path", (*folder.to_string_lossy()).into());
        }
        entry
    }
}

impl Dependency {
    /// One in `[dependencies]`.
    pub(crate) fn plain(key: &str, entry: InlineTable) -> Self {
        Self {
            platform: None,
            is_for_development: false,
            key: key.to_owned(),
            resolved: entry.clone(),
            entry,
        }
    }

    pub(crate) fn table(&self) -> Vec<&str> {
        let kind = match self.is_for_development {
            true => FOR_DEVELOPMENT,
            false => NORMAL,
        };
        table_name(self.platform.as_deref(), kind)
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.entry.get("optional").and_then(Value::as_bool) == Some(true)
    }

    /// Its name in Rust code.
    pub(crate) fn crate_name(&self) -> String {
        self.key.replace('-', "_")
    }
}

pub(crate) fn text_of<'e>(entry: &'e InlineTable, key: &str) -> Option<&'e str> {
    entry.get(key)?.as_str()
}

fn table_name<'a>(platform: Option<&'a str>, kind: &'a str) -> Vec<&'a str> {
    platform.map_or(vec![kind], |platform| vec!["target", platform, kind])
}

fn package_of<'a>(key: &'a str, entry: &'a InlineTable) -> &'a str {
    text_of(entry, "package").unwrap_or(key)
}

/// The same keys, however they are laid out.
fn as_entry(item: &Item) -> InlineTable {
    let Some(table) = item.as_table_like() else {
        return InlineTable::from_iter(item.as_str().map(|version| ("version", version)));
    };
    let values = (table.iter()).filter_map(|(key, item)| Some((key, item.as_value()?.clone())));
    let mut entry = InlineTable::from_iter(values);
    for (_, value) in entry.iter_mut() {
        if let Some(list) = value.as_array_mut() {
            list.fmt();
        }
    }
    entry.fmt();
    entry
}

/// Like cargo, this takes `..` away without asking the file system.
fn joined(folder: &Path, path: &str) -> PathBuf {
    let mut joined = PathBuf::new();
    for part in folder.join(path).components() {
        match part {
            Component::ParentDir => _ = joined.pop(),
            part => joined.push(part),
        }
    }
    joined
}
