//! Writing, listing, showing, checking and undoing, and their exit codes.

use serde_json::json;

use crate::project::{LIB, MODEL, Project};

#[test]
fn diff_shows_the_change_and_writes_nothing() {
    let project = Project::with(MODEL);
    let diff = project
        .run("--diff --every 2 --impl non_reentrant --runtime https://example.com/runtime.git");
    insta::assert_snapshot!(diff.exits(0).stdout);
    project.assert_untouched();
}

#[test]
fn list_gives_sites_and_reasons() {
    let project = Project::with(MODEL);
    insta::assert_snapshot!(project.run("--list -v").exits(0).stdout);
    let short = project.run("--list").exits(0).stdout;
    assert_eq!(
        short,
        "src/lib.rs:19:9: site Model::forward.layers (loop)\n"
    );
    let messages = project
        .run("--list --message-format json")
        .exits(0)
        .messages();
    let site = json!({
        "reason": "site", "file": LIB, "line": 19, "column": 9, "function": "Model::forward",
        "kind": "loop", "label": "layers", "by_attribute": false,
    });
    assert_eq!(
        (&messages[0], &messages[1]["reason"]),
        (&site, &json!("passed-over"))
    );
    project.assert_untouched();
}

#[test]
fn check_finds_work_until_it_is_done() {
    let project = Project::with(MODEL);
    project.run("--check --every 2").exits(1).says(LIB);
    project.assert_untouched();
    project.edit("--every 2");
    project.commit();
    project.run("--check --every 2").exits(0);
    project.run("--check --every 3").exits(1);
    project.edit("--every 2").says("nothing to change");
    project.assert_untouched();
}

#[test]
fn other_options_update_and_undo_restores_all() {
    let (updated, fresh) = (Project::with(MODEL), Project::with(MODEL));
    for flags in [
        "--every 2",
        "--emit attribute --first 3",
        "--modules head",
        "--types Layer",
        "--keep mm,bmm",
    ] {
        updated.edit(flags);
        fresh.edit(flags);
        assert_eq!(updated.read(LIB), fresh.read(LIB), "{flags}");
        assert_ne!(fresh.read(LIB), MODEL);
        fresh.edit("--undo");
        assert_eq!(fresh.read(LIB), MODEL);
        fresh.assert_untouched();
    }
}

#[test]
fn emit_attribute_adds_one_line() {
    let project = Project::with(MODEL);
    project.edit("--emit attribute --group sqrt --keep matmul");
    let method = "pub fn forward(&self, mut";
    let attribute = r#"#[tch_checkpoint::checkpoint(group = "sqrt", keep = "matmul")]"#;
    assert_eq!(
        project.read(LIB),
        MODEL.replace(method, &format!("{attribute}\n    {method}"))
    );
}

#[test]
fn standard_input_goes_to_standard_output() {
    let project = Project::empty();
    let rewritten = project.pipe("- --every 2", MODEL).exits(0).stdout;
    assert!(rewritten.contains("layers!(&self.layers, every = 2)"));
    assert_eq!(project.pipe("- --undo", &rewritten).exits(0).stdout, MODEL);
}

#[test]
fn no_site_at_all_is_trouble() {
    let project = Project::with("pub fn depth() -> usize {\n    12\n}\n");
    for mode in ["", "--list", "--check", "--diff"] {
        project.run(mode).exits(2).says("there is no site");
    }
    project.assert_untouched();
}

#[test]
fn a_size_is_written_as_given_and_any_operator_stays_possible() {
    let project = Project::empty();
    for (flags, written) in [
        ("--budget 2gb", r#"budget = "2gb""#),
        ("--peak 1.5GiB --types Model", r#"peak = "1.5GiB""#),
        ("--keep aten::_scaled_mm_v9", r#"keep = "_scaled_mm_v9""#),
        ("--keep mm,flash::varlen", r#"keep = "mm, flash::varlen""#),
    ] {
        let run = project.pipe(&format!("- {flags}"), MODEL).exits(0);
        assert!(run.has_no_warning().stdout.contains(written), "{flags}");
    }
}

#[test]
fn words_may_have_capitals() {
    let rewrite = |flags| Project::empty().pipe(flags, MODEL).exits(0).stdout;
    assert_eq!(
        rewrite("- --offload HOST --keep Matmul --group Sqrt --impl Non_Reentrant"),
        rewrite("- --offload host --keep matmul --group sqrt")
    );
    assert_eq!(rewrite("- --keep MM,Bmm"), rewrite("- --keep mm,bmm"));
}

#[test]
fn colour_is_as_asked() {
    let run = |flags| Project::empty().run(flags).exits(2).stderr;
    assert!(run("missing.rs --color always").contains('\u{1b}'));
    assert!(!run("missing.rs --color never").contains('\u{1b}'));
}

#[test]
fn bad_flags_say_what_to_write() {
    let project = Project::with(MODEL);
    for (flags, words) in [
        ("--every 0", "a whole number from 1 up"),
        ("--every -1", "a whole number from 1 up"),
        ("--every 2 --group 4", "conflicts with"),
        ("--impl fast", "\"non_reentrant\" or \"reentrant\""),
        ("--impl reentrant --keep matmul", "conflicts with"),
        ("--undo --every 2", "cannot be used with"),
        ("--undo --runtime stand-in", "cannot be used with"),
        ("--no-verify --features cuda", "cannot be used with"),
        ("src --manifest-path Cargo.toml", "cannot be used with"),
        ("--workspace -p model", "cannot be used with"),
        ("--exclude model", "--workspace"),
        ("--types Model --modules head", "field outside --types"),
        ("--keep matmull", "did you mean `matmul`?"),
        ("--keep mm,admm", "did you mean `addmm`?"),
        ("--keep softmax", "did you mean `_softmax`?"),
        ("--keep linear", "no kernel of its own"),
        ("--keep matmul,bmm", "alone"),
        (
            "--keep atention",
            "`--keep alternate_matmul` keeps attention",
        ),
        ("--keep mm,hyperwave_mixer", "write `aten::hyperwave_mixer`"),
        ("--budget 2", r#"did you mean "2GiB", "2%""#),
        ("--peak 6", r#"did you mean "6GiB""#),
        ("--peak 6.5", r#"did you mean "6.5GiB""#),
        ("--peak 6000", r#""6000MiB"?"#),
        ("--first 2 --every 3", "raise --first to 3"),
        ("missing.rs", "cannot read missing.rs"),
        ("--runtime nowhere", "there is no tch-checkpoint in"),
    ] {
        project.run(flags).exits(2).says(words);
    }
    project.assert_untouched();
}
