//! The generated code. It stands in users' sources, so a change here is a change of format.

use tch_checkpoint_syntax::snapshot::expand;

use crate::{LOSSES, SHAPES, job, rewrite};

#[test]
fn the_manual_shows_the_test_of_the_attribute_expansion() {
    let manual = std::fs::read_to_string("../../docs/snapshot-testing.md").unwrap();
    assert!(manual.contains(include_str!("documented.rs")));
}

/// The lines that the rewriter changes in `plain`, without their comments.
fn changed_lines(plain: &str) -> String {
    let rewritten = rewrite(plain, &job("every = 2")).text;
    let changed = rewritten
        .lines()
        .filter(|line| !plain.lines().any(|old| old == *line));
    let without_comments = changed.filter_map(|line| line.split(" // ").next());
    without_comments.collect::<Vec<_>>().join("\n")
}

#[test]
fn rewriter_output() {
    insta::assert_snapshot!(changed_lines(SHAPES));
}

#[test]
fn rewriter_output_for_losses() {
    insta::assert_snapshot!(changed_lines(LOSSES));
}

#[test]
fn an_error_comes_with_its_line() {
    let error = expand("\n#[checkpoint(evry = 2)]\nfn forward() {}").unwrap_err();
    assert_eq!(
        error.to_string(),
        "line 2: unknown option `evry`; did you mean `every`?"
    );
}

#[test]
fn a_path_from_self_does_not_make_a_function_a_method() {
    let expanded = expand("#[checkpoint] fn forward(x: &self::Tensor) -> Tensor { x.sin() }");
    assert!(expanded.unwrap().contains("whole!()"));
}
