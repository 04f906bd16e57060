//! A workspace that a run touches. Each has one lock file, and is checked by one command.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use cargo_metadata::Metadata;

use crate::cargo;
use crate::cargo_flags::CargoFlags;
use crate::lock::Resolver;
use crate::sources::Source;

pub(super) struct Workspace<'a> {
    /// The folder of the package of the first source, where cargo is started.
    pub(super) folder: &'a Path,
    pub(super) sources: Vec<&'a Source>,
    pub(super) metadata: Metadata,
}

/// The `sources` of each workspace, with the folder of the first one's package.
pub(super) fn group<'a>(sources: &[&'a Source]) -> Vec<(&'a Path, Vec<&'a Source>)> {
    let mut workspaces = BTreeMap::new();
    for source in sources {
        if let Some(package) = &source.package {
            let entry = workspaces.entry(&package.workspace.folder);
            let (_, members) = entry.or_insert((package.root.as_path(), Vec::new()));
            members.push(*source);
        }
    }
    workspaces.into_values().collect()
}

impl<'a> Workspace<'a> {
    pub(super) fn new(folder: &'a Path, sources: Vec<&'a Source>) -> Result<Self> {
        Ok(Self {
            metadata: cargo::members(folder)?,
            folder,
            sources,
        })
    }

    /// The folder of the lock file.
    pub(super) fn root(&self) -> &Path {
        self.metadata.workspace_root.as_ref()
    }

    pub(super) fn resolver(&'a self, flags: &'a CargoFlags) -> Resolver<'a> {
        Resolver {
            folder: self.folder,
            root: self.root(),
            flags,
        }
    }
}
