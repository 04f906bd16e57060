//! Nothing is lost: version control, `cargo check`, and how files are written.

use std::fs;

use serde_json::json;

use crate::project::{LIB, MODEL, Project, RUNTIME};

const CHECKED: &str = "--runtime stand-in";

#[test]
fn uncommitted_changes_need_allow_dirty() {
    let project = Project::with(MODEL);
    let dirty = format!("{MODEL}// Not committed.\n");
    project.write(LIB, &dirty);
    project
        .run("--no-verify")
        .exits(2)
        .says("--allow-dirty")
        .says(LIB);
    project.run("--allow-no-vcs").exits(2).says("--allow-dirty");
    assert_eq!(project.git("status --porcelain"), " M src/lib.rs\n");
    project.edit("--allow-dirty");
    project
        .run("--undo --no-verify")
        .exits(2)
        .says("--allow-dirty");
    project.edit("--undo --allow-dirty");
    assert_eq!(project.read(LIB), dirty);
}

#[test]
fn staged_changes_need_allow_staged() {
    let project = Project::with(MODEL);
    let staged = format!("{MODEL}// Staged.\n");
    project.write(LIB, &staged);
    project.git("add -A");
    project.run("--no-verify").exits(2).says("--allow-staged");
    project.edit("--allow-staged");
    project.edit("--allow-staged --undo");
    assert_eq!(project.read(LIB), staged);
    project.write(LIB, &format!("{staged}// Not staged.\n"));
    project.run("--allow-staged").exits(2).says("--allow-dirty");
}

#[test]
fn a_hand_edit_in_the_rewriters_spelling_is_a_change() {
    let project = Project::with(MODEL);
    let call = "self.head.forward(hidden_state, None)";
    let by_hand = format!("tch_checkpoint::recompute!({call})");
    project.write(LIB, &MODEL.replace(call, &by_hand));
    project.run("--no-verify").exits(2).says("--allow-dirty");

    project.write(LIB, MODEL);
    project.edit("--every 2");
    project.git("add -A");
    project.edit("--every 3");
    let changed = project.read(LIB).replace("every = 3", "every = 4");
    project.write(LIB, &changed);
    for flags in ["--no-verify", "--no-verify --undo"] {
        project.run(flags).exits(2).says("--allow-dirty");
    }
    assert_eq!(project.read(LIB), changed);
}

#[test]
fn no_version_control_needs_allow_no_vcs() {
    let project = Project::empty();
    project.write("model.rs", MODEL);
    project
        .run("model.rs --allow-dirty")
        .exits(2)
        .says("--allow-no-vcs");
    assert_eq!(project.read("model.rs"), MODEL);
    project
        .run("model.rs --allow-no-vcs")
        .exits(0)
        .says("unchecked");
    assert_ne!(project.read("model.rs"), MODEL);

    let ignoring = Project::with(MODEL);
    ignoring.write("target/model.rs", MODEL);
    ignoring
        .run("target/model.rs")
        .exits(2)
        .says("--allow-no-vcs");
}

#[test]
fn an_edit_that_builds_is_kept() {
    let project = Project::with(MODEL);
    let run = project.run(CHECKED).exits(0).says("after the edit");
    assert!(!run.stderr.contains("unchecked"));
    assert!(project.read(LIB).contains("recompute!"));
}

#[test]
fn an_edit_that_breaks_the_build_is_rolled_back() {
    let project = Project::with(MODEL);
    project.write(
        "stand-in/src/lib.rs",
        &RUNTIME.replace("($turn, $call).1", "$turn"),
    );
    project.commit();
    project
        .run(CHECKED)
        .exits(2)
        .says("rolled back")
        .says("mismatched types");
    project.assert_untouched();
}

#[test]
fn a_build_that_failed_before_is_edited_unchecked() {
    let project = Project::with(&format!("{MODEL}compile_error!(\"no libtorch\");\n"));
    project
        .run(CHECKED)
        .exits(0)
        .says("unchecked")
        .says("no libtorch");
    assert!(project.read(LIB).contains("recompute!"));
}

#[test]
fn a_syntax_error_changes_no_file() {
    let project = Project::with(&format!("mod broken;\n{MODEL}"));
    project.write(
        "src/broken.rs",
        "\u{feff}// Größe\nfn é() {\n    let größe = ;\n}\n",
    );
    project.commit();
    insta::assert_snapshot!(project.run("").exits(2).stderr);
    project.assert_untouched();
    for text in ["fn f() {", "fn f(]", "struct", "\"", "fn f() { \u{0} }"] {
        project.pipe("-", text).exits(2).says("--> <stdin>:1");
    }
}

#[test]
fn an_error_has_its_place_in_json() {
    let run = Project::empty().pipe("- --message-format json", "\nconst É: u8 = ;");
    let expected = json!({
        "reason": "error", "file": "<stdin>", "line": 2, "column": 15,
        "message": "expected an expression",
    });
    assert_eq!(run.exits(2).messages()[0], expected);
}

#[test]
fn input_that_is_no_rust_is_refused() {
    let project = Project::empty();
    fs::write(project.path("latin.rs"), b"fn f() {}\n// \xfc\n").unwrap();
    project.run("latin.rs").exits(2).says("line 2 is not UTF-8");
    project
        .pipe("-", &("(".repeat(100_000) + &")".repeat(100_000)))
        .exits(2)
        .says("the limit is 256 levels");
}

#[cfg(unix)]
#[test]
fn a_file_is_replaced_whole_and_keeps_its_mode_and_links() {
    use std::io::read_to_string;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let project = Project::empty();
    project.write("real/model.rs", MODEL);
    let real = project.path("real/model.rs");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o751)).unwrap();
    symlink(&real, project.path("link.rs")).unwrap();
    let opened_before = fs::File::open(&real).unwrap();

    project.edit("link.rs --allow-no-vcs");
    assert!(
        project.path("link.rs").is_symlink()
            && project.read("real/model.rs").contains("recompute!")
    );
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o751);
    assert_eq!(
        read_to_string(opened_before).unwrap(),
        MODEL,
        "it was written in place"
    );
    assert_eq!(fs::read_dir(project.path("real")).unwrap().count(), 1);
}
