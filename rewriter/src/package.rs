//! The package that a file belongs to, as far as its manifest tells.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, Item};

pub(crate) const MANIFEST: &str = "Cargo.toml";
const DEPENDENCY_TABLES: [&str; 2] = ["dependencies", "dev-dependencies"];
const OTHER_FRAMEWORKS: [&str; 4] = ["burn", "candle-core", "candle-nn", "dfdx"];

pub(crate) struct Package {
    /// The folder of the manifest.
    pub(crate) root: PathBuf,
    pub(crate) manifest_text: String,
    pub(crate) edition: String,
    /// Whether it depends on another tensor library, and not on tch.
    pub(crate) is_foreign: bool,
}

impl Package {
    /// The package that `folder`, an absolute path, lies in.
    pub(crate) fn around(folder: &Path) -> Result<Option<Self>> {
        let mut folders = folder.ancestors();
        let Some(root) = folders.find(|root| root.join(MANIFEST).is_file()) else {
            return Ok(None);
        };
        let (manifest_text, manifest) = read_manifest(root)?;
        let Some(package) = manifest.get("package") else {
            return Ok(None);
        };
        let edition = match package.get("edition") {
            None => Some("2015".to_owned()),
            Some(own) if own.is_str() => own.as_str().map(str::to_owned),
            Some(_) => root.ancestors().find_map(workspace_edition),
        };
        let depends_on = |name| table_with(&manifest, name).is_some();
        Ok(Some(Self {
            root: root.to_owned(),
            edition: edition.unwrap_or_else(|| "2021".to_owned()),
            is_foreign: !depends_on("tch") && OTHER_FRAMEWORKS.into_iter().any(depends_on),
            manifest_text,
        }))
    }

    pub(crate) fn manifest_path(&self) -> PathBuf {
        self.root.join(MANIFEST)
    }

    /// `src`, `examples` or whichever folder of the package holds `file`.
    pub(crate) fn top_folder<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        let below_root = file.parent()?.strip_prefix(&self.root).ok()?;
        below_root.iter().next().map(Path::new)
    }
}

pub(crate) fn package_name(manifest: &DocumentMut) -> Option<&str> {
    manifest.get("package")?.get("name")?.as_str()
}

/// The table in which `manifest` has the dependency `name`.
pub(crate) fn table_with(manifest: &DocumentMut, name: &str) -> Option<&'static str> {
    let mut sections = vec![manifest.as_item()];
    if let Some(platforms) = manifest.get("target").and_then(Item::as_table_like) {
        sections.extend(platforms.iter().map(|(_, section)| section));
    }
    DEPENDENCY_TABLES.into_iter().find(|table| {
        let mut tables = sections.iter().filter_map(|section| section.get(table));
        tables.any(|table| table.get(name).is_some())
    })
}

pub(crate) fn read_manifest(folder: &Path) -> Result<(String, DocumentMut)> {
    let path = folder.join(MANIFEST);
    let context = || format!("cannot read {}", path.display());
    let text = fs::read_to_string(&path).with_context(context)?;
    let manifest = text.parse().with_context(context)?;
    Ok((text, manifest))
}

fn workspace_edition(folder: &Path) -> Option<String> {
    let (_, manifest) = read_manifest(folder).ok()?;
    let edition = manifest.get("workspace")?.get("package")?.get("edition")?;
    edition.as_str().map(str::to_owned)
}
