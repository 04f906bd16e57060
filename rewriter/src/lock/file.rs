//! Reads a lock file, and puts it back as it was.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::semver::Version;
use toml_edit::{DocumentMut, Item, Table};

use crate::change::write_atomically;

pub(crate) const LOCK_FILE: &str = "Cargo.lock";

/// An entry of a lock file.
#[derive(Clone, PartialEq)]
pub(crate) struct Locked {
    pub(crate) name: String,
    pub(crate) version: Version,
    /// Empty for a package that comes from a path.
    pub(crate) source: String,
}

impl Locked {
    fn from_table(package: &Table) -> Option<Self> {
        let text = |key| package.get(key)?.as_str();
        Some(Self {
            name: text("name")?.to_owned(),
            version: text("version")?.parse().ok()?,
            source: text("source").unwrap_or_default().to_owned(),
        })
    }

    pub(crate) fn is_from_a_registry(&self) -> bool {
        self.source.starts_with("registry+") || self.source.starts_with("sparse+")
    }

    /// What names it to `cargo update`, where a lock file may hold several versions of a crate.
    pub(crate) fn spec(&self) -> String {
        format!("{}@{}", self.name, self.version)
    }
}

/// The entries of the lock file in `folder`. One that is missing or damaged has none.
pub(crate) fn locked_in(folder: &Path) -> Vec<Locked> {
    let text = fs::read_to_string(folder.join(LOCK_FILE)).unwrap_or_default();
    let lock: DocumentMut = text.parse().unwrap_or_default();
    let packages = lock.get("package").and_then(Item::as_array_of_tables);
    let packages = packages.into_iter().flatten();
    packages.filter_map(Locked::from_table).collect()
}

/// A lock file as it was at one moment, when it may not have existed.
pub(crate) struct LockFile {
    path: PathBuf,
    bytes: Option<Vec<u8>>,
}

impl LockFile {
    pub(crate) fn save(folder: &Path) -> Result<Self> {
        let path = folder.join(LOCK_FILE);
        let mut bytes = None;
        if path.exists() {
            let read = fs::read(&path);
            bytes = Some(read.with_context(|| format!("cannot read {}", path.display()))?);
        }
        Ok(Self { path, bytes })
    }

    pub(crate) fn existed(&self) -> bool {
        self.bytes.is_some()
    }

    pub(crate) fn restore(&self) -> Result<()> {
        if self.bytes == fs::read(&self.path).ok() {
            return Ok(());
        }
        let restored = match &self.bytes {
            Some(bytes) => write_atomically(&self.path.canonicalize()?, bytes),
            None => fs::remove_file(&self.path).map_err(Into::into),
        };
        restored.with_context(|| format!("cannot restore {}", self.path.display()))
    }
}
