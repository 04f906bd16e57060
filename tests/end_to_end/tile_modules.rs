//! Tiles from the rewriter and the attribute, with no edit to the layer.

use xtask::scratch::Scratch;

use crate::support::{BUILT, fail, succeed};

const BLOCK: &str = include_str!("../../bench/src/transformer.rs");

#[test]
fn a_tiled_field_trains_like_the_plain_one_and_is_undone() {
    for form in ["--emit=calls", "--emit=attribute"] {
        let scratch = Scratch::new(&BUILT, include_str!("programs/tiled_block.rs")).unwrap();
        for file in ["plain.rs", "tiled.rs"] {
            scratch.write(file, BLOCK).unwrap();
        }
        let rewrite = |flags: &[&str]| succeed(scratch.rewriter("tiled.rs").unwrap().args(flags));
        rewrite(&["--tile-modules=feed_forward", form]);
        succeed(&mut scratch.lint_and_build().unwrap());
        rewrite(&["--undo"]);
        assert_eq!(scratch.read("tiled.rs").unwrap(), BLOCK);
    }
}

#[test]
fn a_call_that_cannot_run_several_times_does_not_compile() {
    let source = include_str!("programs/tile_mistakes.rs");
    let scratch = Scratch::new(&BUILT, source).unwrap();
    let errors = fail(scratch.clippy("2024").unwrap().arg("--error-format=short"));
    let mistakes = (source.lines().zip(1..)).filter_map(|(line, number)| {
        Some((format!("main.rs:{number}:"), line.split_once(" // ")?.1))
    });
    let mistakes = Vec::from_iter(mistakes);
    assert_eq!(mistakes.len(), 5);
    for (place, words) in mistakes {
        let says_it = |error: &str| error.contains(&place) && error.contains(words);
        assert!(errors.lines().any(says_it), "{place} {words}\n{errors}");
    }
}
