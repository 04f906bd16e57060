//! The runtime is fitted into the project's lock file, and is upgraded when the sources need it.

use std::process::Command;

use toml_edit::DocumentMut;

use crate::project::{LIB, MANIFEST, MODEL, ON_TCH, Project, RUNTIME, Run, VERSION};

const MARK: &str = " # added by checkpoint-rewrite";
/// `pinning` is to `pinned` what serde is to serde_derive.
const NEEDS: &str = "[dependencies]\nold = '1.1'\npinned = '1.1'\nenough = '1'\n";
const LOSS: &str = "
pub fn loss(logits: &Tensor, targets: &Tensor) -> Tensor {
    logits.cross_entropy_for_logits(targets)
}
";

/// Puts a crate into the project's registry. `id` is its name and its version.
fn publish(project: &Project, id: &str, rest: &str, library: &str) {
    let folder = format!(".cargo/registry/{}", id.replace(' ', "-"));
    project.add_package(&folder, id, rest, library);
    project.write(&format!("{folder}/.cargo-checksum.json"), "{\"files\":{}}");
}

fn publish_all(project: &Project, version: &str) {
    for name in ["old", "enough", "unrelated", "pinned"] {
        let rest = if name == "old" {
            "[dependencies]\nenough = '1'\n"
        } else {
            ""
        };
        publish(project, &format!("{name} {version}"), rest, "");
    }
    let pin = format!("[dependencies]\npinned = '={version}'\n");
    publish(project, &format!("pinning {version}"), &pin, "");
}

/// Writes the lock file as a build would, and commits.
fn lock(project: &Project) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["update", "--workspace"]);
    Run::of(cargo.current_dir(project.path("")), "").exits(0);
    project.commit();
}

/// A project that was locked when each crate was at 1.0.0. Each has a 1.1.0 now.
fn locked_project() -> Project {
    let project = Project::with(MODEL);
    let crates = "old = '1'\npinning = '1'\nunrelated = '1'\n";
    project.write("Cargo.toml", &format!("{MANIFEST}{ON_TCH}{crates}"));
    publish_all(&project, "1.0.0");
    lock(&project);
    publish_all(&project, "1.1.0");
    project.commit();
    project
}

fn repository(version: &str, needs: &str) -> Project {
    let repository = Project::empty();
    repository.git("init -q");
    release(&repository, version, needs);
    repository
}

fn release(repository: &Project, version: &str, needs: &str) {
    repository.add_package(".", &format!("tch-checkpoint {version}"), needs, RUNTIME);
    repository.commit();
}

fn url(repository: &Project) -> String {
    format!("file://{}", repository.path("").display())
}

fn locked_version(project: &Project, name: &str) -> String {
    let lock: DocumentMut = project.read("Cargo.lock").parse().unwrap();
    let mut packages = lock["package"].as_array_of_tables().unwrap().iter();
    let package = packages.find(|package| package["name"].as_str() == Some(name));
    package.unwrap()["version"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_moved_only_what_had_to(project: &Project, run: &Run) {
    for name in ["old", "pinned", "pinning"] {
        assert_eq!(locked_version(project, name), "1.1.0", "{name}");
        let line = format!("Updated {name} v1.0.0 -> v1.1.0 in Cargo.lock");
        assert!(run.stderr.contains(&line), "{}", run.stderr);
    }
    for name in ["enough", "unrelated"] {
        assert_eq!(locked_version(project, name), "1.0.0", "{name}");
    }
    assert_eq!(run.stderr.matches("Updated ").count(), 3);
}

#[test]
fn a_runtime_from_git_moves_only_the_crates_that_have_to() {
    let runtime = repository(VERSION, NEEDS);
    for flags in ["", "--no-verify"] {
        let project = locked_project();
        let run = project.run(&format!("--runtime {} {flags}", url(&runtime)));
        assert_moved_only_what_had_to(&project, &run.exits(0).has_no_warning());
    }
}

#[test]
fn so_does_one_from_a_path() {
    let project = locked_project();
    let id = format!("tch-checkpoint {VERSION}");
    project.add_package("stand-in", &id, NEEDS, RUNTIME);
    assert_moved_only_what_had_to(&project, &project.edit(""));
}

#[test]
fn so_does_one_from_a_package() {
    let project = locked_project();
    publish(
        &project,
        &format!("tch-checkpoint {VERSION}"),
        NEEDS,
        RUNTIME,
    );
    let line = format!("tch-checkpoint = '{VERSION}'\n");
    project.write("Cargo.toml", &(project.read("Cargo.toml") + &line));
    project.commit();
    assert_moved_only_what_had_to(&project, &project.run("").exits(0));
}

#[test]
fn a_crate_stays_if_an_older_release_of_a_new_one_lets_it() {
    let project = locked_project();
    // Cargo tries the newest `helper` first, and that alone needs a newer `unrelated`.
    publish(&project, "helper 1.0.0", "", "");
    let newer = "[dependencies]\nunrelated = '1.1'\n";
    publish(&project, "helper 1.1.0", newer, "");
    let runtime = repository(VERSION, "[dependencies]\nhelper = '1'\n");
    project.edit(&format!("--runtime {}", url(&runtime)));
    assert_eq!(locked_version(&project, "unrelated"), "1.0.0");
}

#[test]
fn a_run_that_changes_no_source_still_mends_the_lock_file() {
    let (project, runtime) = (locked_project(), repository(VERSION, NEEDS));
    let old_lock = project.read("Cargo.lock");
    project.edit(&format!("--runtime {}", url(&runtime)));
    project.write("Cargo.lock", &old_lock);
    let run = project.run("").exits(0).says("nothing to change");
    assert_moved_only_what_had_to(&project, &run);
}

#[test]
fn locked_refuses_with_the_crates_and_the_command() {
    let (project, runtime) = (locked_project(), repository(VERSION, NEEDS));
    for flags in ["--every 2", "--no-verify"] {
        let flags = format!("--runtime {} {flags}", url(&runtime));
        let run = project.run(&format!("--locked {flags}")).exits(2);
        run.says("\n  old v1.0.0 -> v1.1.0\n")
            .says(&format!("\n  cargo checkpoint-rewrite {flags}\n"));
        project.assert_untouched();
    }
}

#[test]
fn a_conflict_that_no_update_ends_is_rolled_back_before_any_build() {
    let (project, runtime) = (locked_project(), repository(VERSION, NEEDS));
    let manifest = project.read("Cargo.toml");
    project.write(
        "Cargo.toml",
        &manifest.replace("old = '1'", "old = '=1.0.0'"),
    );
    project.commit();
    for flags in ["", "--no-verify"] {
        let run = project.run(&format!("--runtime {} {flags}", url(&runtime)));
        run.exits(2).says("do not resolve").says("`old`");
        project.assert_untouched();
        assert!(!project.path("target").exists());
    }
}

#[test]
fn a_broken_build_takes_the_moves_back() {
    let (project, runtime) = (locked_project(), repository(VERSION, NEEDS));
    runtime.write(LIB, &RUNTIME.replace("($turn, $call).1", "$turn"));
    runtime.commit();
    let run = project.run(&format!("--runtime {}", url(&runtime)));
    assert!(!run.exits(2).says("rolled back").stderr.contains("Updated"));
    project.assert_untouched();
}

#[test]
fn a_dependency_from_git_stays_at_its_commit() {
    let other = Project::empty();
    other.git("init -q");
    other.add_package(".", "other 1.0.0", "", "");
    other.commit();
    let project = locked_project();
    let line = format!("other = {{ git = '{}' }}\n", url(&other));
    project.write("Cargo.toml", &(project.read("Cargo.toml") + &line));
    lock(&project);
    other.add_package(".", "other 1.1.0", "", "");
    other.commit();
    let runtime = repository(VERSION, NEEDS);
    project.edit(&format!("--runtime {}", url(&runtime)));
    assert_eq!(locked_version(&project, "other"), "1.0.0");
}

/// A project that an earlier release rewrote, with `entry` for the runtime.
fn on_old_runtime(entry: &str) -> Project {
    let project = Project::with(MODEL);
    publish(&project, "tch-checkpoint 0.1.0", "", RUNTIME);
    project.add_package("checkout", "tch-checkpoint 0.1.0", "", RUNTIME);
    let manifest = format!("{MANIFEST}{ON_TCH}tch-checkpoint = {entry}\n");
    project.write("Cargo.toml", &manifest);
    lock(&project);
    publish(&project, &format!("tch-checkpoint {VERSION}"), "", RUNTIME);
    project.run("--no-verify").exits(0);
    project.commit();
    assert_eq!(locked_version(&project, "tch-checkpoint"), "0.1.0");
    project
}

#[test]
fn an_older_runtime_is_upgraded_only_when_the_sources_need_it() {
    let runtime = repository("0.1.0", "");
    let branch = format!("{{ git = '{}' }}", url(&runtime));
    let projects = [
        on_old_runtime(&format!("{{ version = \"0.1.0\" }}{MARK}")),
        on_old_runtime("'0.1'"),
        on_old_runtime(&branch),
        on_old_runtime(&branch.replace(" }", ", version = '0.1.0' }")),
    ];
    release(&runtime, VERSION, "");
    for project in projects {
        project.run("--no-verify --every 2").exits(0);
        assert_eq!(locked_version(&project, "tch-checkpoint"), "0.1.0");
        let run = project.run("--no-verify --peak auto").exits(0);
        run.says("Requiring tch-checkpoint 0.3.0 or later");
        assert_eq!(locked_version(&project, "tch-checkpoint"), VERSION);
        project.run("--check --peak auto").exits(0);
    }
}

#[test]
fn a_wrapped_loss_needs_the_newer_runtime_even_if_no_source_changes() {
    let project = on_old_runtime("'0.1'");
    project.write(LIB, &(project.read(LIB) + LOSS));
    project.commit();
    project.run("--no-verify").exits(0).has_no_warning();
    assert!(project.read(LIB).contains("cross_entropy!"));
    assert_eq!(locked_version(&project, "tch-checkpoint"), VERSION);

    project.git("checkout Cargo.toml Cargo.lock");
    let check = project.run("--check").exits(1).says("Cargo.toml");
    assert!(!check.stderr.contains(LIB), "{}", check.stderr);
}

#[test]
fn a_pinned_commit_is_replaced_and_the_line_stays_the_rewriters() {
    let runtime = repository("0.1.0", "");
    let (url, old) = (url(&runtime), runtime.git("rev-parse HEAD"));
    let project = on_old_runtime(&format!(
        "{{ git = '{url}', rev = '{}' }}{MARK}",
        old.trim()
    ));
    release(&runtime, VERSION, "");
    let new = runtime.git("rev-parse HEAD");
    project.edit(&format!("--peak auto --runtime {url}#{new}"));
    assert_eq!(locked_version(&project, "tch-checkpoint"), VERSION);
    let line = format!("rev = \"{}\", version = \">=0.3.0\" }}{MARK}", new.trim());
    assert!(project.read("Cargo.toml").contains(&line));
    project.edit("--undo");
    assert_eq!(project.read("Cargo.toml"), format!("{MANIFEST}{ON_TCH}"));
}

#[test]
fn an_old_checkout_of_the_users_own_is_not_replaced_unasked() {
    let project = on_old_runtime("{ path = 'checkout' }");
    project.run("--peak auto").exits(2).says("--runtime");
    project.assert_untouched();
    project.edit("--peak auto --runtime stand-in");
    assert_eq!(locked_version(&project, "tch-checkpoint"), VERSION);
}

#[test]
fn the_version_that_cargo_add_wrote_follows_the_checkout() {
    let project = on_old_runtime("{ version = '0.1.0', path = 'checkout' }");
    let id = format!("tch-checkpoint {VERSION}");
    project.add_package("checkout", &id, "", RUNTIME);
    project.run("--no-verify").exits(0).has_no_warning();
    assert_eq!(locked_version(&project, "tch-checkpoint"), VERSION);
}
