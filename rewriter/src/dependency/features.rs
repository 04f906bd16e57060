//! The features that bring an optional dependency.

use crate::manifest::Manifest;

/// The features that name the dependency `key` themselves.
pub(super) fn naming<'m>(manifest: &'m Manifest, key: &str) -> Vec<&'m str> {
    let brings_it = |item: &str| {
        let with_feature = item.split_once('/').map(|(name, _)| name);
        item.strip_prefix("dep:").or(with_feature) == Some(key)
    };
    let features = manifest.entries(&["features"]).map(|(name, _)| name);
    let names_it = |name: &&str| manifest.strings(&["features", name]).any(brings_it);
    features.filter(names_it).collect()
}

/// Whether cargo makes a feature of the dependency's own name.
pub(super) fn is_implicit(manifest: &Manifest, key: &str) -> bool {
    !items(manifest).any(|item| item.strip_prefix("dep:") == Some(key))
}

/// What the features' lists hold.
pub(super) fn items(manifest: &Manifest) -> impl Iterator<Item = &str> {
    let features = manifest.entries(&["features"]);
    features.flat_map(|(name, _)| manifest.strings(&["features", name]))
}
