//! What each release wrote into users' sources. These fixtures are never edited.

use crate::project::{LIB, MANIFEST, ON_TCH, Project};

#[test]
fn what_0_1_wrote_is_undone() {
    let rewritten = [
        include_str!("../release_0_1/calls.rs"),
        include_str!("../release_0_1/attributes.rs"),
        include_str!("../release_0_1/reentrant.rs"),
    ];
    assert_undone(&rewritten, include_str!("../release_0_1/plain.rs"));
}

#[test]
fn what_0_2_wrote_is_undone() {
    let rewritten = [
        include_str!("../release_0_2/calls.rs"),
        include_str!("../release_0_2/attributes.rs"),
    ];
    assert_undone(&rewritten, include_str!("../release_0_2/plain.rs"));
}

#[test]
fn what_0_3_wrote_is_undone() {
    let rewritten = [
        include_str!("../release_0_3/calls.rs"),
        include_str!("../release_0_3/attributes.rs"),
    ];
    assert_undone(&rewritten, include_str!("../release_0_3/plain.rs"));
}

#[test]
fn a_closure_keeps_its_shape_once_rustfmt_has_given_it_braces() {
    let flags = "- --check --whole --peak auto --function model,short_model";
    let run = Project::empty().pipe(flags, include_str!("../release_0_3/calls.rs"));
    run.exits(0).has_no_warning();
}

#[test]
fn one_more_run_replaces_a_size_that_0_2_wrote_without_a_unit() {
    let (project, plain) = (Project::empty(), include_str!("../release_0_2/plain.rs"));
    let rewrite = |text: &str| project.pipe("- --peak 6GiB", text).exits(0).stdout;
    for old in [
        include_str!("../release_0_2/calls.rs"),
        include_str!("../release_0_2/attributes.rs"),
    ] {
        let new = rewrite(&old.replace("\"6GiB\"", "6000"));
        assert!(new.contains("6GiB") && !new.contains("6000"), "{new}");
        assert_eq!(
            new.matches("layers!").count(),
            rewrite(plain).matches("layers!").count()
        );
    }
}

#[test]
fn one_more_run_upgrades_a_round_of_which_0_1_wrapped_the_call() {
    let plain = include_str!("../release_0_2/plain.rs");
    let old = plain.replace(
        "layer in &self.layers",
        "(turn, layer) in tch_checkpoint::layers!(&self.layers)",
    );
    let old = old.replace(
        "= layer.forward(&x)",
        "= tch_checkpoint::recompute!(turn, layer.forward(&x))",
    );
    let rewrite = |text| Project::empty().pipe("-", text).exits(0).stdout;
    assert!(rewrite(&old).contains("round!(turn, layer)"));
    assert_eq!(rewrite(&old), rewrite(plain));
}

fn assert_undone(rewritten: &[&str], plain: &str) {
    for &text in rewritten {
        assert_ne!(text, plain);
        let project = Project::with(text);
        // They were formatted in this edition's style.
        project.write("Cargo.toml", &(MANIFEST.replace("2021", "2024") + ON_TCH));
        project.commit();
        project.edit("--undo");
        assert_eq!(project.read(LIB), plain);

        // It was not committed.
        project.commit();
        project.write(LIB, text);
        std::fs::remove_dir_all(project.path(".git/checkpoint-rewrite")).unwrap();
        project.edit("--undo");
        project.assert_untouched();
    }
}
