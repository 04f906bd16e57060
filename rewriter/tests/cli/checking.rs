//! What `cargo check` is asked, and what is said of the code that it leaves out.

use crate::project::{LIB, MANIFEST, MODEL, ON_TCH, Project, RUNTIME, Run, rewriter};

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

#[test]
fn the_check_does_not_run_the_build_script_of_torch_sys() {
    let project = Project::with(MODEL);
    project.add_package("tch", "tch 0.27.0", "links = 'tch'\n", "");
    project.write("tch/build.rs", "fn main() { panic!(\"minutes of C++\") }");
    project.commit();
    checked(&project, "").exits(0).has_no_warning();
}

#[cfg(unix)]
#[test]
fn an_older_rust_is_refused_before_any_build_or_write() {
    let project = Project::with(MODEL);
    let run_with = |release: &str, flags: &str| {
        // `rustc -vV` is all that is asked of it. Another process writes the script, so that no
        // thread of this one holds it open for writing.
        let script = format!("#!/bin/sh\necho 'host: x'\necho 'release: {release}'\n");
        project.write("target/script", &script);
        let mut install = std::process::Command::new("install");
        install.args(["target/script", "target/rustc"]);
        Run::of(install.current_dir(project.path("")), "").exits(0);
        let mut command = rewriter(&project.path(""), flags);
        Run::of(command.env("RUSTC", project.path("target/rustc")), "")
    };
    for release in ["1.87.0", "1.9.0"] {
        let run = run_with(release, "src/lib.rs --no-verify").exits(2);
        run.says("needs Rust 1.88 or later").says(release);
        project.assert_untouched();
    }
    for release in ["1.88.0", "1.88.0-nightly", "1.100.0"] {
        run_with(release, "src/lib.rs --check").exits(1);
    }
}
