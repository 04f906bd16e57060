//! Copies of published crates, which cargo fetches.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use walkdir::WalkDir;

/// A copy of the sources of the crate `name-version`.
pub(crate) fn published(name: &str, version: &str) -> TempDir {
    let copy = TempDir::with_prefix(format!("{name}-")).unwrap();
    // This unpacks the crate without resolving its dependencies.
    let mut info = Command::new(env!("CARGO"));
    info.args(["info", "--quiet", &format!("{name}@{version}")]);
    let output = info.current_dir(&copy).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );

    let registries = fs::read_dir(home::cargo_home().unwrap().join("registry/src")).unwrap();
    let mut folders =
        registries.map(|registry| registry.unwrap().path().join(format!("{name}-{version}")));
    copy_folder(
        &folders.find(|folder| folder.is_dir()).unwrap(),
        copy.path(),
    );
    copy
}

pub(crate) fn copy_folder(from: &Path, to: &Path) {
    for entry in WalkDir::new(from) {
        let entry = entry.unwrap();
        let copy = to.join(entry.path().strip_prefix(from).unwrap());
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy).unwrap();
        } else {
            fs::copy(entry.path(), copy).unwrap();
        }
    }
}
