//! The dependency that is added.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::project::{MANIFEST, MODEL, ON_TCH, Project, Run};

/// Nothing is there, and the manifests that get it do not resolve without it either.
const URL: &str = "file:///nowhere/runtime.git";
const MARK: &str = " # added by checkpoint-rewrite";
/// With this the manifest gets no profile.
const OPTIMISED: &str = "[profile.dev]\nopt-level = 1\n";

/// What becomes of a manifest, of which `--undo` then restores every byte. `#` stands for the mark.
#[track_caller]
fn rewritten(manifest: &str) -> String {
    let project = Project::with(MODEL);
    project.write("Cargo.toml", manifest);
    project.commit();
    project.edit(&format!("src/lib.rs --runtime {URL}"));
    project.run("src/lib.rs --check").exits(0);
    let rewritten = project.read("Cargo.toml");
    project.edit("src/lib.rs --undo");
    assert_eq!(project.read("Cargo.toml"), manifest, "{rewritten}");
    project.assert_untouched();
    let rewritten = rewritten.replace(&format!("{{ git = \"{URL}\""), "{ …");
    rewritten.replace(MARK, " #")
}

/// Each line that begins with `+` is one that the rewriter must add.
#[track_caller]
fn assert_adds(tables: &str) {
    let whole = format!("{MANIFEST}{tables}");
    let lines = || whole.split_inclusive('\n');
    let before: String = lines().filter(|line| !line.starts_with('+')).collect();
    let after: String = lines().map(|line| line.trim_start_matches('+')).collect();
    assert_eq!(rewritten(&before), after);
}

#[test]
fn only_new_lines_change() {
    for tables in [
        "[dependencies] # Sorted.\nanyhow   = '1'\n# Pinned.\ntch = '0.27'\n\
         +tch-checkpoint = { … } #\nureq = '2'\n\n[features]\n",
        "[dependencies]\nureq = '2'\ntch = '0.27'\nzip = { version = '2', features = [\n'x'] }\n\
         +tch-checkpoint = { … } #\n",
        "[dependencies]\r\nanyhow = '1'\ntch = '0.27'\r\n+tch-checkpoint = { … } #\r\nureq = '2'\n",
        "[dependencies]\nanyhow = '1'\n+tch-checkpoint = { … } #\n# Last.\ntch = '0.27'",
        "[dependencies.tch]\nversion = '0.27'\n+\n+[dependencies] #\n+tch-checkpoint = { … } #\n",
        "[target.'cfg(unix)']\ndependencies.tch = '0.27'\n+dependencies.tch-checkpoint = { … } #\n",
    ] {
        assert_adds(&format!("{OPTIMISED}{tables}"));
    }
    let marked = format!("\u{feff}{MANIFEST}{OPTIMISED}[dependencies]\ntch = '0.27'\n");
    assert_eq!(rewritten(&marked), marked + "tch-checkpoint = { … } #\n");
}

#[test]
fn a_debug_build_optimises_the_runtime() {
    let entries = "+tch-checkpoint = { opt-level = 2, debug = false } #\n\
                   +tch-checkpoint-bridge = { opt-level = 2, debug = false } #\n";
    let table = format!("+\n+[profile.dev.package] #\n{entries}");
    let (tch, runtime) = ("tch = '0.27'", "+tch-checkpoint = { … } #\n");
    assert_adds(&format!("[dependencies]\n{tch}\n{runtime}{table}"));
    assert_adds(&format!("{table}\n[dependencies]\n{runtime}{tch}"));
    let dotted = entries.replace('+', "+package.");
    assert_adds(&format!(
        "[dependencies]\n{tch}\n{runtime}[profile.dev]\npackage.zip.opt-level = 3\n{dotted}"
    ));
}

#[test]
fn it_goes_wherever_tch_is() {
    for tables in [
        "[dev-dependencies]\ntch = '0.27'\n+tch-checkpoint = { … } #\n",
        "[dependencies]\ntch = '0.27'\n+tch-checkpoint = { … } #\n[dev-dependencies]\ntch = '0.27'\n",
        "[target.'cfg(unix)'.dependencies]\ntch = '0.27'\n+tch-checkpoint = { … } #\n\
         [target.'cfg(windows)'.dependencies]\ntch = '0.27'\n+tch-checkpoint = { … } #\n",
        "[workspace.dependencies]\ntorch = { package = 'tch', version = '0.27' }\n\
         [dev-dependencies]\n+tch-checkpoint = { … } #\ntorch.workspace = true\n",
    ] {
        assert_adds(&format!("{OPTIMISED}{tables}"));
    }
}

#[test]
fn it_is_optional_however_features_name_an_optional_tch() {
    let tch = "[dependencies]\nlib = { package = 'tch', version = '0.27', optional = true }\n";
    let runtime = "tch-checkpoint = { …, optional = true } #\n";
    assert_adds(&format!(
        "{OPTIMISED}{tch}+{runtime}+\n+[features] #\n+lib = [\"dep:lib\", \"dep:tch-checkpoint\"] #\n"
    ));
    assert_adds(&format!(
        "{OPTIMISED}[features]\ntorch = [\n  'dep:lib', # Why.\n+  \"dep:tch-checkpoint\",\n]\n{tch}+{runtime}"
    ));

    let features =
        "[features]\na = ['dep:lib']\nb = ['lib/download-libtorch']\nc = ['lib?/doc-only']\n";
    let enabled = features.replacen("']", "', \"dep:tch-checkpoint\"]", 2);
    assert_eq!(
        rewritten(&format!("{MANIFEST}{OPTIMISED}{features}{tch}")),
        format!("{MANIFEST}{OPTIMISED}{enabled}{tch}{runtime}")
    );
}

#[test]
fn one_that_is_there_is_used_and_stays() {
    assert_adds("[dependencies]\ntch = '0.27'\ntch-checkpoint = '0.1'\n");
    assert_adds(&format!(
        "{OPTIMISED}[workspace.dependencies]\ntch-checkpoint = '0.1'\n\
         [dependencies]\ntch = '0.27'\n+tch-checkpoint = {{ workspace = true }} #\n"
    ));
}

#[test]
fn a_renamed_one_is_used() {
    let project = Project::with(MODEL);
    let manifest = format!(
        "{MANIFEST}{ON_TCH}saver = {{ package = 'tch-checkpoint', path = 'stand-in', optional = true }}\n\
         [patch.crates-io]\ntch = {{ path = 'tch' }}\n"
    );
    project.write("Cargo.toml", &manifest);
    project.write(".gitignore", "target\nCargo.lock\n");
    project.commit();
    project.run("--features saver").exits(0).has_no_warning();
    assert!(!project.read("Cargo.toml").contains("\ntch-checkpoint"));
    project.run("--check").exits(0);
    project.edit("--undo");
    project.assert_untouched();
}

#[test]
fn between_braces_it_is_added_too() {
    let project = Project::with(MODEL);
    let dependencies = "dependencies = { tch = { path = 'tch' } }\n";
    project.write("Cargo.toml", &format!("{dependencies}{MANIFEST}"));
    project.commit();
    project.run("--runtime stand-in").exits(0).has_no_warning();
}

#[test]
fn undo_leaves_the_lines_that_other_code_needs() {
    let project = Project::with(MODEL);
    let root = format!("{MANIFEST}members = ['other']\n{ON_TCH}");
    project.write("Cargo.toml", &root);
    let tch = ON_TCH.replace("\"tch\"", "'../tch'");
    project.add_package("other", "other 0.1.0", &tch, MODEL);
    project.commit();
    project.edit("--workspace");

    let by_hand = "examples/train.rs";
    project.write(by_hand, "use tch_checkpoint::checkpoint;\n");
    let with_runtime = project.read("Cargo.toml");
    project.edit("--undo -p model");
    assert_eq!(project.read("Cargo.toml"), with_runtime);

    fs::remove_file(project.path(by_hand)).unwrap();
    project.edit("--undo -p model");
    let for_other = project.read("Cargo.toml");
    assert!(for_other.starts_with(&root) && for_other.contains("opt-level"));
    project.edit("--undo -p other");
    project.assert_untouched();
}

#[test]
fn by_default_it_comes_from_this_checkout() {
    let project = Project::with(MODEL);
    let diff = project.run("--diff").exits(0).stdout;
    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("runtime");
    assert!(diff.contains(runtime.canonicalize().unwrap().to_str().unwrap()));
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
    rewrite.arg("--diff").current_dir(project.path(""));
    let diff = Run::of(&mut rewrite, "").exits(0).stdout;
    let expected = format!("{{ git = \"{URL}\", rev = \"0123abc\" }}");
    assert!(diff.contains(&expected));
}
