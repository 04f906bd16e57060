//! The runtime gets the project's own tch, or the project is refused.

use std::path::Path;

use toml_edit::DocumentMut;

use crate::project::{MANIFEST, MODEL, Project, RUNTIME};

/// A repository that is laid out like tch's.
fn fork(version: &str) -> Project {
    let fork = Project::empty();
    let on_sys = format!("[dependencies]\ntorch-sys = {{ path = 'sys', version = '{version}' }}\n");
    fork.add_package(
        ".",
        &format!("tch {version}"),
        &on_sys,
        "pub struct Tensor;",
    );
    let links = "links = 'tch'\n";
    fork.add_package("sys", &format!("torch-sys {version}"), links, "");
    fork.write("sys/build.rs", "fn main() {}");
    fork.git("init -q -b feature/mine");
    fork.commit();
    fork
}

/// A project with a runtime that asks crates.io for tch, as the real one does.
fn project(tables: &str, fork: &Project) -> Project {
    let project = Project::with(MODEL);
    let folder = fork.path("").canonicalize().unwrap();
    let tables = (tables.replace("GIT", "git = 'file://FORK', branch = 'feature/mine'"))
        .replace("FORK", folder.to_str().unwrap());
    project.write("Cargo.toml", &format!("{MANIFEST}{tables}"));
    let both = "[dependencies]\ntch = '>=0.13, <0.28'\ntorch-sys = '>=0.13, <0.28'\n";
    let library = format!("pub use tch::Tensor;{RUNTIME}");
    project.add_package("stand-in", "tch-checkpoint 0.1.0", both, &library);
    project.write(".gitignore", "target\nCargo.lock\n");
    project.commit();
    project
}

#[test]
fn a_fork_is_patched_in_however_it_is_named() {
    let fork = fork("0.20.0");
    for tables in [
        "[dependencies]\ntch = { GIT }\n",
        "[dependencies]\ntch = { GIT }\n[patch.crates-io]\ntorch-sys = { GIT }\n",
        "[dependencies]\ntch = '0.20'\n[patch.crates-io]\ntch = { GIT }\n",
        "[workspace.dependencies]\ntch = { path = 'FORK' }\n[dependencies]\ntch.workspace = true\n",
    ] {
        let project = project(tables, &fork);
        project.run("--runtime stand-in").exits(0).has_no_warning();
        let lock = project.read("Cargo.lock");
        for name in ["tch", "torch-sys"] {
            let entries = lock.matches(&format!("name = \"{name}\"\n")).count();
            assert_eq!(entries, 1, "{tables}{lock}");
        }
        project.run("--check").exits(0);
        project.edit("--undo");
        project.assert_untouched();
    }
}

#[test]
fn a_fork_without_torch_sys_gets_no_patch_for_it() {
    let fork = fork("0.20.0");
    fork.add_package(".", "tch 0.20.0", "", "");
    fork.commit();
    let project = project("[dependencies]\ntch = { GIT }\n", &fork);
    let diff = project.run("--diff").exits(0).has_no_warning().stdout;
    assert!(diff.contains("+tch = { git") && !diff.contains("torch-sys"));
}

#[test]
fn a_tch_outside_the_range_is_refused_before_any_build_or_write() {
    let fork = fork("0.10.3");
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("Cargo.toml");
    let root: DocumentMut = std::fs::read_to_string(root).unwrap().parse().unwrap();
    let range = root["workspace"]["dependencies"]["tch"].as_str();
    assert_eq!(range, Some(">=0.13, <0.28"));
    for entry in [
        "'0.12'",
        "'0.28.1'",
        "'<0.13'",
        "{ GIT }",
        "{ path = 'FORK' }",
    ] {
        let project = project(&format!("[dependencies]\ntch = {entry}\n"), &fork);
        for runtime in ["", "--runtime file:///runtime"] {
            project.run(runtime).exits(2).says("takes tch 0.13 to 0.27");
        }
        project.assert_untouched();
        assert!(!project.path("Cargo.lock").exists() && !project.path("target").exists());
    }
    for entry in ["'0.13'", "'=0.27.0'", "'>=0.10'", "'*'"] {
        let project = project(&format!("[dependencies]\ntch = {entry}\n"), &fork);
        project.run("--check").exits(1);
    }
}

#[test]
fn the_lock_file_tells_which_tch_a_wide_requirement_got() {
    let project = project("[dependencies]\ntch = '*'\n", &fork("0.20.0"));
    let lock = "[[package]]\nname = 'tch'\nversion = '0.10.3'\nsource = 'registry+x'\n";
    project.write("Cargo.lock", lock);
    project.run("").exits(2).says("has tch 0.10.3");
}
