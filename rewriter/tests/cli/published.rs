//! Code that others wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use toml_edit::{Array, DocumentMut, value};
use walkdir::WalkDir;

use crate::project::{Run, rewriter};
use crate::registry::published;

fn assert_finds_the_labelled_sites(folder: &Path, package: &str) {
    let rows = [include_str!("sites.tsv"), include_str!("more_sites.tsv")].map(str::lines);
    let rows = rows
        .into_iter()
        .flatten()
        .filter_map(|row| row.strip_prefix(package)?.strip_prefix('\t'));
    let expected: BTreeSet<_> = rows.map(str::to_owned).collect();

    let listing = Run::of(&mut rewriter(folder, ". --list --message-format json"), "").exits(0);
    let sites = listing
        .messages()
        .into_iter()
        .filter(|message| message["reason"] == "site");
    let row = |site: serde_json::Value| {
        format!("{}\t{}\t{}", site["file"], site["line"], site["kind"]).replace('"', "")
    };
    assert_eq!(sites.map(row).collect::<BTreeSet<_>>(), expected);
}

fn sources(folder: &Path) -> BTreeMap<PathBuf, String> {
    let files = WalkDir::new(folder)
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    let files = files.filter(|path| path.extension().is_some_and(|extension| extension == "rs"));
    files
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// Rewrites the crate, lets `inspect` see that, and undoes it.
fn assert_round_trip(folder: &Path, paths: &str, inspect: impl FnOnce()) {
    let run = |flags: &str| {
        let arguments = format!("{paths} --allow-no-vcs --no-verify {flags}");
        Run::of(&mut rewriter(folder, &arguments), "").exits(0)
    };
    let original = sources(folder);
    let rewrite = run("--every 2");
    assert!(!rewrite.stderr.contains("warning"), "{}", rewrite.stderr);
    assert!(sources(folder) != original);
    run("--every 2 --check");
    inspect();
    run("--undo");
    let restored = sources(folder);
    for (path, text) in &original {
        assert!(restored[path] == *text, "{} differs", path.display());
    }
}

#[test]
fn tch_has_its_sites_found_and_undone() {
    let tch = published("tch", "0.27.0");
    assert_finds_the_labelled_sites(tch.path(), "tch-0.27.0");
    assert_round_trip(tch.path(), "examples src/nn src/vision", || {
        let mut rustfmt = Command::new("rustfmt");
        rustfmt.args(["--check", "src/vision/mod.rs"]);
        Run::of(rustfmt.current_dir(&tch), "").exits(0);
    });
}

#[test]
fn rust_bert_has_its_sites_found_still_compiles_and_is_undone() {
    let bert = published("rust-bert", "0.23.0");
    assert_finds_the_labelled_sites(bert.path(), "rust-bert-0.23.0");
    assert_round_trip(bert.path(), "", || {
        let warnings = check_without_libtorch(bert.path());
        for (path, text) in sources(&bert.path().join("src")) {
            let name = path.strip_prefix(bert.path()).unwrap().to_str().unwrap();
            let is_edited = text.contains("tch_checkpoint");
            assert!(!(is_edited && warnings.contains(name)), "{warnings}");
        }
    });
}

/// The warnings of a `cargo check` of rust-bert, which must succeed.
fn check_without_libtorch(folder: &Path) -> String {
    // `doc-only` downloads nothing, but would still compile the downloader and its TLS.
    let path = folder.join("Cargo.toml");
    let mut manifest: DocumentMut = fs::read_to_string(&path).unwrap().parse().unwrap();
    manifest["dependencies"]["tch"]["features"] = value(Array::new());
    fs::write(path, manifest.to_string()).unwrap();

    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("published");
    let mut check = Command::new(env!("CARGO"));
    check
        .args(["check", "--quiet", "--message-format=short"])
        .args(["--no-default-features", "--features=doc-only"])
        .env("CARGO_TARGET_DIR", target)
        // Nothing here is run in a debugger, and the copy is new each time.
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0")
        .current_dir(folder);
    Run::of(&mut check, "").exits(0).stderr
}
