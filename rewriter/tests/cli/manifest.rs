//! The dependency that is added.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::project::{MANIFEST, MODEL, Project, Run};

const URL: &str = "https://example.com/runtime.git";

/// What becomes of `tables`, at the end of a manifest.
fn edited(tables: &str, newline: &str) -> String {
    let project = Project::with(MODEL);
    let start = MANIFEST.replace('\n', newline);
    project.write(
        "Cargo.toml",
        &(start.clone() + &tables.replace('\n', newline)),
    );
    project.edit(&format!("src/lib.rs --allow-dirty --runtime {URL}"));
    let manifest = project.read("Cargo.toml");
    manifest
        .strip_prefix(&start)
        .unwrap()
        .replace(&format!("{{ git = \"{URL}\""), "{ …")
}

#[test]
fn the_layout_is_kept() {
    let sorted = "[dependencies] # Sorted.\nanyhow   = '1'\n# Pinned.\ntch = \"0.27\"\nureq = \"2\"\n\n[features]\n";
    let expected = sorted.replace("ureq", "tch-checkpoint = { … }\nureq");
    assert_eq!(edited(sorted, "\n"), expected);
    assert_eq!(edited(sorted, "\r\n"), expected.replace('\n', "\r\n"));
    let unsorted = "[dependencies]\nureq = \"2\"\ntch = \"0.27\"\n";
    assert_eq!(
        edited(unsorted, "\n"),
        format!("{unsorted}tch-checkpoint = {{ … }}\n")
    );
}

#[test]
fn it_goes_where_tch_is() {
    let for_examples = "[dev-dependencies]\ntch = \"0.27\"\n";
    assert_eq!(
        edited(for_examples, "\n"),
        format!("{for_examples}tch-checkpoint = {{ … }}\n")
    );
    let optional = "[features]\ntorch = [\"dep:tch\"]\n[dependencies]\ntch = { version = \"0.27\", optional = true }\n";
    let enabled = optional.replace("\"dep:tch\"", "\"dep:tch\", \"dep:tch-checkpoint\"");
    assert_eq!(
        edited(optional, "\n"),
        format!("{enabled}tch-checkpoint = {{ …, optional = true }}\n")
    );
}

#[test]
fn it_is_optional_however_features_name_an_optional_tch() {
    let tch = "[dependencies]\ntch = { version = \"0.27\", optional = true }\n";
    let runtime = "tch-checkpoint = { …, optional = true }\n";
    let feature = "tch = [\"dep:tch\", \"dep:tch-checkpoint\"]\n";
    assert_eq!(
        edited(tch, "\n"),
        format!("{tch}{runtime}\n[features]\n{feature}")
    );

    let features = "[features]\ntorch = [\"dep:tch\"]\nfetch = [\"tch/download-libtorch\"]\n\
                    docs = [\"tch?/doc-only\"]\n";
    let enabled = features.replacen("\"]", "\", \"dep:tch-checkpoint\"]", 2);
    assert_eq!(
        edited(&format!("{features}{tch}"), "\n"),
        format!("{enabled}{tch}{runtime}")
    );
}

#[test]
fn one_that_is_there_stays() {
    let present = "[dependencies]\ntch-checkpoint.workspace = true\n";
    assert_eq!(edited(present, "\n"), present);
}

#[test]
fn by_default_it_comes_from_this_checkout() {
    let project = Project::with(MODEL);
    project.edit("");
    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("runtime");
    assert!(
        project
            .read("Cargo.toml")
            .contains(runtime.canonicalize().unwrap().to_str().unwrap())
    );
}

#[test]
fn or_from_the_repository_that_cargo_installed_the_tool_from() {
    let project = Project::with(MODEL);
    let record =
        format!("[v1]\n\"cargo-checkpoint-rewrite 0.1.0 (git+{URL}?branch=main#0123abc)\" = []\n");
    project.write("target/.crates.toml", &record);
    fs::create_dir(project.path("target/bin")).unwrap();
    let installed = project.path("target/bin/cargo-checkpoint-rewrite");
    // Another process copies it, so that no thread of this one holds the program open for writing.
    let mut copy = Command::new("cp");
    copy.arg(env!("CARGO_BIN_EXE_cargo-checkpoint-rewrite"));
    Run::of(copy.arg(&installed), "").exits(0);

    let mut rewrite = Command::new(installed);
    rewrite.arg("--no-verify").current_dir(project.path(""));
    Run::of(&mut rewrite, "").exits(0);
    let expected = format!("{{ git = \"{URL}\", rev = \"0123abc\" }}");
    assert!(project.read("Cargo.toml").contains(&expected));
}
