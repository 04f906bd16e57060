//! Code that others wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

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
        Run::of(
            &mut rewriter(
                folder,
                &format!("{paths} --allow-no-vcs --no-verify {flags}"),
            ),
            "",
        )
        .exits(0)
    };
    let original = sources(folder);
    let rewrite = run("--every 2");
    assert!(!rewrite.stderr.contains("warning"), "{}", rewrite.stderr);
    assert!(sources(folder) != original);
    run("--every 2 --check");
    inspect();
    run("--undo");
    let restored = sources(folder);
    let mut files = original.iter();
    assert_eq!(
        files
            .find(|(path, text)| restored[*path] != **text)
            .map(|(path, _)| path),
        None
    );
}

#[test]
fn tch_has_its_sites_found_and_undone() {
    let tch = published("tch", "0.27.0");
    assert_finds_the_labelled_sites(tch.path(), "tch-0.27.0");
    assert_round_trip(tch.path(), "examples src/nn src/vision", || {
        let mut rustfmt = Command::new("rustfmt");
        Run::of(
            rustfmt
                .args(["--check", "src/vision/mod.rs"])
                .current_dir(&tch),
            "",
        )
        .exits(0);
    });
}

#[test]
fn rust_bert_has_its_sites_found_still_compiles_and_is_undone() {
    let bert = published("rust-bert", "0.23.0");
    assert_finds_the_labelled_sites(bert.path(), "rust-bert-0.23.0");
    assert_round_trip(bert.path(), "", || {
        let mut check = Command::new(env!("CARGO"));
        check.args([
            "check",
            "--quiet",
            "--no-default-features",
            "--features=doc-only",
            "--message-format=short",
        ]);
        check.env(
            "CARGO_TARGET_DIR",
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("published"),
        );
        let check = Run::of(check.current_dir(&bert), "").exits(0);
        let edited = sources(&bert.path().join("src"));
        for (path, _) in edited
            .iter()
            .filter(|(_, text)| text.contains("tch_checkpoint"))
        {
            let name = path.strip_prefix(bert.path()).unwrap().to_str().unwrap();
            assert!(!check.stderr.contains(name), "{}", check.stderr);
        }
    });
}
