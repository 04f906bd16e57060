//! What `cargo check` is asked, and what is said of the code that it leaves out.

use crate::project::{LIB, MANIFEST, MODEL, ON_TCH, Project, RUNTIME, Run};

const OPTIONAL_TCH: &str = "[dependencies]\ntch = { path = 'tch', optional = true }\n";

fn checked(project: &Project, flags: &str) -> Run {
    project.run(&format!("--runtime stand-in {flags}"))
}

fn with_manifest(library: &str, tables: &str) -> Project {
    let project = Project::with(library);
    project.write("Cargo.toml", &format!("{MANIFEST}{tables}"));
    project.commit();
    project
}

#[test]
fn the_check_builds_once_and_only_what_the_flags_ask_for() {
    let project = Project::with(MODEL);
    project.write("examples/broken.rs", "compile_error!(\"broken\");");
    project.write("examples/train.rs", "fn main() {}");
    let flags = "--release --offline --example train --target host-tuple -v";
    let run = checked(&project, flags).exits(0).has_no_warning();
    assert_eq!(run.stderr.matches("Running `cargo check").count(), 1);
    for flag in ["--release", "--offline", "--example train", "--target host"] {
        assert!(run.stderr.contains(flag), "{}", run.stderr);
    }
    assert!(run.stderr.contains("Finished `release` profile"));
    assert!(!project.path("target/debug").exists());
}

#[test]
fn locked_refuses_only_an_edit_that_changes_the_lock_file() {
    let project = Project::with(MODEL);
    checked(&project, "--locked")
        .exits(2)
        .says("without --locked");
    project.assert_untouched();
    checked(&project, "").exits(0);
    let update = checked(&project, "--locked --every 2");
    update.exits(0).has_no_warning();
}

#[test]
fn an_edit_behind_a_feature_is_compiled_or_called_unchecked() {
    let gate = "#[cfg(all(unix, feature = \"tch\"))]\n";
    let in_file = MODEL.replace("impl Model", &format!("{gate}impl Model"));
    for library in [format!("{gate}mod model;\n"), in_file] {
        let project = with_manifest(&library, OPTIONAL_TCH);
        project.write("src/model.rs", &format!("pub use tch::*;\n{MODEL}"));
        project.commit();
        checked(&project, "").exits(0).says("unchecked in src/");
        let with_tch = checked(&project, "--every 2 --features tch");
        with_tch.exits(0).has_no_warning();
    }
}

#[test]
fn a_model_that_also_builds_without_tch_gets_a_warning() {
    let tables = format!("{OPTIONAL_TCH}[features]\ndefault = ['tch']\n");
    let project = with_manifest(MODEL, &tables);
    checked(&project, "").exits(0).says("a build without tch");
}

#[test]
fn a_member_that_lacks_a_feature_is_checked_too() {
    let tables = format!("members = ['other']\n[features]\ncuda = []\n{ON_TCH}");
    let project = with_manifest(MODEL, &tables);
    let tch = ON_TCH.replace("\"tch\"", "'../tch'");
    project.add_package("other", "other 0.1.0", &tch, MODEL);
    project.commit();
    let both = checked(&project, "--workspace --features cuda");
    both.exits(0).has_no_warning();
    let alone = checked(&project, "other/src --features cuda --every 2");
    alone.exits(0).has_no_warning();
}

#[test]
fn a_member_that_was_broken_does_not_hide_one_that_breaks() {
    let broken = format!("{MODEL}compile_error!(\"broken\");\n");
    let project = with_manifest(&broken, &format!("members = ['other']\n{ON_TCH}"));
    let tch = ON_TCH.replace("\"tch\"", "'../tch'");
    project.add_package("other", "other 0.1.0", &tch, MODEL);
    let runtime = RUNTIME.replace("($turn, $call).1", "$turn");
    project.write(&format!("stand-in/{LIB}"), &runtime);
    project.commit();
    checked(&project, "--workspace")
        .exits(2)
        .says("rolled back");
    project.assert_untouched();
}
