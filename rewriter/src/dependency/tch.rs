//! Which tch a package has. The runtime asks crates.io for tch, so any other must be patched in.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use cargo_metadata::semver::{Version, VersionReq};
use toml_edit::{DocumentMut, InlineTable, value};

use super::origin::{PLACE_KEYS, RUNTIME, bare, is_same_place, place_of};
use crate::cargo::{cargo, output_of};
use crate::cargo_flags::CargoFlags;
use crate::files::seen_from;
use crate::lock::{Locked, locked_in};
use crate::manifest::{Dependency, MANIFEST, Manifest, text_of};
use crate::package::Package;
use crate::report::Reporter;

pub(super) const CRATES_IO: &str = "crates-io";
const TCH: &str = "tch";
const TORCH_SYS: &str = "torch-sys";

/// The minor versions of the oldest and the newest tch that the runtime takes.
const OLDEST: u64 = 13;
const NEWEST: u64 = 27;

#[derive(Default)]
pub(super) struct Tch {
    version: Option<Version>,
    /// What the manifest asks for, which says enough where nothing is locked yet.
    requirement: Option<String>,
    /// Where tch and torch-sys come from. An empty table is crates.io.
    tch: InlineTable,
    torch_sys: InlineTable,
}

/// The package's dependencies on tch, or else one that stands for how it gets tch.
pub(super) fn declared_in(package: &Package) -> Vec<Dependency> {
    let mut declared = package.dependencies_on(TCH);
    if package.manifest.package_name() == Some(TCH) {
        // tch's own examples can have the runtime, which depends on their library.
        let entry = InlineTable::from_iter([("path", &*package.root.to_string_lossy())]);
        declared.push(Dependency {
            is_for_development: true,
            ..Dependency::plain(TCH, entry)
        });
    } else if declared.is_empty() {
        let mut locked = locked_in(&package.workspace.folder).into_iter();
        let entry = locked.find(|one| one.name == TCH).map(|tch| {
            let mut entry = place_of(&tch.source);
            entry.insert("version", format!("={}", tch.version).into());
            entry
        });
        declared.push(Dependency::plain(TCH, entry.unwrap_or_default()));
    }
    declared
}

pub(super) fn find(
    package: &Package,
    declared: &Dependency,
    flags: &CargoFlags,
    reporter: &Reporter,
) -> Tch {
    let root = &package.workspace;
    let place = patched(root, TCH, &declared.resolved);
    let requirement = text_of(&declared.resolved, "version").map(str::to_owned);
    let (version, torch_sys) = if let Some(folder) = text_of(&place, "path") {
        in_folder(Path::new(folder)).unwrap_or_default()
    } else if let Some(found) = in_lock(&locked_in(&root.folder), &place, requirement.as_deref()) {
        found
    } else if place.contains_key("git") {
        let locked = resolve_alone(package, &place, flags).inspect_err(|error| {
            reporter.warning(&format!(
                "cannot fetch tch, so {TORCH_SYS} is taken to be in its repository ({error})"
            ));
        });
        let found = (locked.ok()).and_then(|locked| in_lock(&locked, &place, None));
        found.unwrap_or((None, place.clone()))
    } else {
        (None, InlineTable::new())
    };
    Tch {
        version,
        requirement,
        tch: place,
        torch_sys: patched(root, TORCH_SYS, &torch_sys),
    }
}

impl Tch {
    /// Refuses a tch with which the manifest would not resolve.
    pub(super) fn require_support(&self, runtime: &Dependency) -> Result<()> {
        let range = range_of(runtime).unwrap_or(format!(">=0.{OLDEST}, <0.{}", NEWEST + 1));
        let supported = VersionReq::parse(&range)?;
        let has = match (&self.version, &self.requirement) {
            (Some(version), _) if !supported.matches(version) => version.to_string(),
            (None, Some(wanted)) if !overlaps(wanted, &supported) => wanted.clone(),
            _ => return Ok(()),
        };
        bail!(
            "{RUNTIME} takes tch {}, but this project has tch {has}; nothing was changed. \
             Move to a tch in that range, and to the libtorch that belongs to it",
            in_words(&supported)
        )
    }

    /// The entries of `[patch.crates-io]` that give the runtime this tch.
    pub(super) fn patches(&self, root: &Path) -> Vec<(&'static str, InlineTable)> {
        let mut patches = vec![(TCH, self.tch.clone()), (TORCH_SYS, self.torch_sys.clone())];
        patches.retain(|(_, place)| !place.is_empty());
        for (_, place) in &mut patches {
            if let Some(folder) = text_of(place, "path") {
                let folder = seen_from(root, Path::new(folder));
                let folder = folder.to_str().filter(|text| !text.is_empty());
                place.insert("path", folder.unwrap_or(".").into());
            }
            if place.contains_key("registry")
                && let Some(version) = &self.requirement
            {
                place.insert("version", version.into());
            }
        }
        patches
    }
}

/// Where the package `name` comes from, once the workspace's patches are applied to `entry`.
fn patched(root: &Manifest, name: &str, entry: &InlineTable) -> InlineTable {
    let source = text_of(entry, "git").or(text_of(entry, "registry"));
    let source = bare(source.unwrap_or(CRATES_IO));
    let mut sources = root.entries(&["patch"]).map(|(key, _)| key);
    let patch = (sources.find(|key| bare(key) == source && !entry.contains_key("path")))
        .and_then(|source| root.entry_for(name, &["patch", source]));
    let entry = patch.as_ref().map_or(entry, |(_, patch)| patch);
    let keys = PLACE_KEYS.into_iter().chain(["registry"]);
    keys.filter_map(|key| Some((key, text_of(entry, key)?)))
        .collect()
}

/// The version of the tch in `folder`, and its entry for torch-sys.
fn in_folder(folder: &Path) -> Option<(Option<Version>, InlineTable)> {
    let tch = Package::around(folder).ok()??;
    let torch_sys = tch.dependencies_on(TORCH_SYS).into_iter().next();
    Some((
        tch.version(),
        torch_sys.map(|it| it.resolved).unwrap_or_default(),
    ))
}

/// The same from a lock file, unless that is older than the manifest's entry.
fn in_lock(
    locked: &[Locked],
    place: &InlineTable,
    requirement: Option<&str>,
) -> Option<(Option<Version>, InlineTable)> {
    let requirement = requirement.and_then(|text| VersionReq::parse(text).ok());
    let tch = locked.iter().find(|one| {
        let is_wanted = (requirement.as_ref()).is_none_or(|wanted| wanted.matches(&one.version));
        one.name == TCH && is_wanted && is_same_place(&place_of(&one.source), place)
    })?;
    let torch_sys = match locked.iter().find(|one| one.name == TORCH_SYS) {
        Some(torch_sys) if torch_sys.source == tch.source => place.clone(),
        Some(torch_sys) => place_of(&torch_sys.source),
        None => InlineTable::new(),
    };
    Some((Some(tch.version.clone()), torch_sys))
}

/// Has cargo lock a project that has only this tch, so that the user's is not written to.
fn resolve_alone(
    package: &Package,
    place: &InlineTable,
    flags: &CargoFlags,
) -> Result<Vec<Locked>> {
    let folder = tempfile::tempdir()?;
    let mut manifest: DocumentMut =
        "[package]\nname = 'alone'\n[lib]\npath = 'lib.rs'\n[workspace]\n[dependencies]\n"
            .parse()?;
    manifest["dependencies"][TCH] = value(place.clone());
    let path = folder.path().join(MANIFEST);
    fs::write(&path, manifest.to_string())?;
    let mut lock = cargo(&package.root, "generate-lockfile");
    if flags.is_offline() {
        lock.arg("--offline");
    }
    output_of(lock.arg("--manifest-path").arg(path))?;
    Ok(locked_in(folder.path()))
}

/// A checkout of the runtime says for itself what it takes.
fn range_of(runtime: &Dependency) -> Option<String> {
    let runtime = Package::around(Path::new(text_of(&runtime.resolved, "path")?)).ok()??;
    let tch = runtime.dependencies_on(TCH).into_iter().next()?;
    text_of(&tch.resolved, "version").map(str::to_owned)
}

/// Two ranges that overlap share the least version of one of them, or the one after a bound.
fn overlaps(wanted: &str, supported: &VersionReq) -> bool {
    let Ok(wanted) = VersionReq::parse(wanted) else {
        return true;
    };
    let bounds = wanted.comparators.iter().chain(&supported.comparators);
    let mut versions = bounds.flat_map(|bound| {
        let (minor, patch) = (bound.minor.unwrap_or(0), bound.patch.unwrap_or(0));
        let next = |number: u64| number.saturating_add(1);
        [(minor, patch), (minor, next(patch)), (next(minor), 0)]
            .map(|(minor, patch)| Version::new(bound.major, minor, patch))
    });
    versions.any(|version| wanted.matches(&version) && supported.matches(&version))
}

/// `0.13 to 0.27`, for `>=0.13, <0.28`.
fn in_words(range: &VersionReq) -> String {
    match Vec::from_iter(range.comparators.iter().map(|it| (it.major, it.minor)))[..] {
        [(0, Some(oldest)), (0, Some(beyond @ 1..))] => format!("0.{oldest} to 0.{}", beyond - 1),
        _ => range.to_string(),
    }
}
