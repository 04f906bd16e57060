//! Which files the command line names: by path, or through cargo's packages and `mod` items.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cargo_metadata::{Metadata, MetadataCommand, Package, Target};
use tch_checkpoint_syntax::names::no_match;
use tch_checkpoint_syntax::source::Module;
use walkdir::{DirEntry, WalkDir};

use crate::args::Args;
use crate::package::MANIFEST;

/// A file to read.
#[derive(Default)]
pub(crate) struct Named {
    pub(crate) path: PathBuf,
    /// The lines given as `FILE:LINE`.
    pub(crate) lines: Vec<usize>,
    pub(crate) is_test: bool,
    /// Whether it is a crate's root, whose modules lie beside it.
    pub(crate) is_root: bool,
    /// Whether the files of its modules are to be read too.
    pub(crate) follows_modules: bool,
}

pub(crate) fn named_files(args: &Args) -> Result<Vec<Named>> {
    if args.paths.is_empty() {
        return crate_roots(args);
    }
    let mut files = Vec::new();
    for argument in &args.paths {
        let (path, line) = split_line(argument);
        if path.as_os_str().eq_ignore_ascii_case("total") && !path.exists() {
            bail!("there is no file `total`; put a total in quotes, as in --peak '20GiB total'");
        }
        let context = || format!("cannot read {}", path.display());
        let metadata = path.metadata().with_context(context)?;
        match (metadata.is_dir(), line) {
            (true, Some(_)) => bail!("{} is a folder, so it has no lines", path.display()),
            (true, None) => files.extend(files_in(path)?),
            (false, _) => files.push(Named {
                path: path.to_owned(),
                lines: line.into_iter().collect(),
                ..Named::default()
            }),
        }
    }
    Ok(files)
}

/// Takes `FILE`, `FILE:LINE`, and the `FILE:LINE:COLUMN` that `--list` prints.
fn split_line(argument: &Path) -> (&Path, Option<usize>) {
    let mut split = (argument, None);
    for _ in 0..2 {
        if !split.0.exists()
            && let Some((path, number)) = split.0.to_str().and_then(|text| text.rsplit_once(':'))
            && let Ok(number) = number.parse()
        {
            split = (Path::new(path), Some(number));
        }
    }
    split
}

/// The Rust files below `folder`, less build output and hidden folders.
pub(crate) fn files_in(folder: &Path) -> Result<Vec<Named>> {
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_output = || {
            entry.path().join("CACHEDIR.TAG").exists()
                || (name == "target" && entry.path().with_file_name(MANIFEST).exists())
        };
        entry.depth() == 0
            || !(name.starts_with('.') || (entry.file_type().is_dir() && is_output()))
    };
    let mut files = Vec::new();
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(is_source) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| extension == "rs") && path.is_file() {
            let mut below = path.strip_prefix(folder)?.iter();
            files.push(Named {
                is_test: below.any(|part| part == "tests" || part == "benches"),
                path,
                ..Named::default()
            });
        }
    }
    Ok(files)
}

fn crate_roots(args: &Args) -> Result<Vec<Named>> {
    let mut command = MetadataCommand::new();
    if let Some(path) = &args.manifest_path {
        command.manifest_path(path);
    }
    let metadata = match command.no_deps().exec() {
        Err(cargo_metadata::Error::CargoMetadata { stderr }) => bail!(
            "cannot read the package; name files or folders, or give --manifest-path. \
             cargo said:\n{}",
            stderr.trim_end()
        ),
        other => other?,
    };
    let packages = chosen_packages(args, &metadata)?;
    let targets = packages.iter().flat_map(|package| &package.targets);
    let targets = targets.filter(|target| !target.is_custom_build());
    let mut roots: Vec<_> = targets.map(crate_root).collect();
    // A file that a test shares with the library is no test code.
    roots.sort_by_key(|root| root.is_test);
    Ok(roots)
}

fn chosen_packages<'m>(args: &Args, metadata: &'m Metadata) -> Result<Vec<&'m Package>> {
    let mut members = metadata.workspace_packages();
    let names = || members.iter().map(|package| package.name.as_str());
    for name in args.package.iter().chain(&args.exclude) {
        if !names().any(|member| member == name) {
            bail!(no_match("package of this workspace", name, names()));
        }
    }
    if args.workspace {
        members.retain(|package| !args.exclude.contains(&package.name));
    } else if !args.package.is_empty() {
        members.retain(|package| args.package.contains(&package.name));
    } else {
        members = metadata.workspace_default_packages();
    }
    Ok(members)
}

fn crate_root(target: &Target) -> Named {
    Named {
        path: target.src_path.clone().into(),
        is_test: target.is_test() || target.is_bench(),
        is_root: true,
        follows_modules: true,
        ..Named::default()
    }
}

impl Named {
    /// The file of one of this file's modules, unless it is missing on this platform.
    pub(crate) fn module(&self, module: &Module) -> Option<Self> {
        let beside = self.path.parent()?;
        let stem = self.path.file_stem()?;
        let owns_folder = self.is_root || ["mod", "lib", "main"].iter().any(|name| stem == *name);
        let mut folder = beside.to_owned();
        if !owns_folder && (module.path.is_none() || !module.parents.is_empty()) {
            folder.push(stem);
        }
        folder.extend(&module.parents);
        let candidates = match &module.path {
            Some(path) => vec![folder.join(path)],
            None => vec![
                folder.join(format!("{}.rs", module.name)),
                folder.join(&module.name).join("mod.rs"),
            ],
        };
        Some(Self {
            path: candidates.into_iter().find(|path| path.is_file())?,
            lines: Vec::new(),
            is_test: self.is_test || module.is_test,
            is_root: module.path.is_some(),
            follows_modules: self.follows_modules,
        })
    }
}

/// `path` as it is shown to the user: from the current folder, unless they share only the root.
pub(crate) fn shown(path: &Path) -> PathBuf {
    seen_from(&std::env::current_dir().unwrap_or_default(), path)
}

pub(crate) fn seen_from(here: &Path, path: &Path) -> PathBuf {
    let mut way_up = PathBuf::new();
    for folder in here.ancestors().filter(|folder| folder.parent().is_some()) {
        if let Ok(way_down) = path.strip_prefix(folder) {
            return way_up.join(way_down);
        }
        way_up.push("..");
    }
    path.strip_prefix(".").unwrap_or(path).to_owned()
}
