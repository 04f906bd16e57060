//! The package that a file belongs to, as far as its manifest tells.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cargo_metadata::semver::Version;

pub(crate) use crate::manifest::MANIFEST;
use crate::manifest::{Dependency, Manifest};

const OTHER_FRAMEWORKS: [&str; 4] = ["burn", "candle-core", "candle-nn", "dfdx"];

pub(crate) struct Package {
    /// The folder of the manifest.
    pub(crate) root: PathBuf,
    pub(crate) manifest: Manifest,
    /// The same manifest, if the package is in no other's workspace.
    pub(crate) workspace: Manifest,
    pub(crate) edition: String,
    /// Whether it is tch, or depends on tch or torch-sys.
    pub(crate) has_tch: bool,
    /// Whether it depends on another tensor library, and not on tch.
    pub(crate) has_other_framework: bool,
}

impl Package {
    /// The package that `folder`, an absolute path, lies in.
    pub(crate) fn around(folder: &Path) -> Result<Option<Self>> {
        let mut folders = folder.ancestors();
        let Some(root) = folders.find(|root| root.join(MANIFEST).is_file()) else {
            return Ok(None);
        };
        let manifest = Manifest::read(root)?;
        if manifest.get(&["package"]).is_none() {
            return Ok(None);
        }
        let workspace = manifest.workspace();
        let edition = match manifest.get(&["package", "edition"]) {
            None => Some("2015"),
            Some(own) if own.is_str() => own.as_str(),
            Some(_) => workspace.string(&["workspace", "package", "edition"]),
        };
        let depends_on = |name| !manifest.dependencies_on(name, &workspace).is_empty();
        let has_tch =
            manifest.package_name() == Some("tch") || depends_on("tch") || depends_on("torch-sys");
        Ok(Some(Self {
            root: root.to_owned(),
            edition: edition.unwrap_or("2021").to_owned(),
            has_tch,
            has_other_framework: !has_tch && OTHER_FRAMEWORKS.into_iter().any(depends_on),
            manifest,
            workspace,
        }))
    }

    pub(crate) fn version(&self) -> Option<Version> {
        let own = self.manifest.string(&["package", "version"]);
        let inherited = self.workspace.string(&["workspace", "package", "version"]);
        own.or(inherited)?.parse().ok()
    }

    pub(crate) fn dependencies_on(&self, name: &str) -> Vec<Dependency> {
        self.manifest.dependencies_on(name, &self.workspace)
    }

    /// `src`, `examples` or whichever folder of the package holds `file`.
    pub(crate) fn top_folder<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        let below_root = file.parent()?.strip_prefix(&self.root).ok()?;
        below_root.iter().next().map(Path::new)
    }
}
