//! The BERT encoder with four sites, wrapped by the attribute and by the rewriter.

use xtask::demo::ENCODER;
use xtask::scratch::Scratch;

use crate::comparison::Comparison;
use crate::support::{BUILT, succeed};

/// Holds the assertions, which it makes of the `encoder.rs` beside it.
const EACH_PATH: &str = include_str!("programs/each_encoder_path.rs");

#[test]
fn the_attribute_wraps_all_four_sites_and_each_path_matches_the_plain_run() {
    let scratch = Scratch::new(&BUILT, EACH_PATH).unwrap();
    let marked = ENCODER.replace(
        "impl Encoder",
        "#[tch_checkpoint::checkpoint]\nimpl Encoder",
    );
    scratch.write("encoder.rs", &marked).unwrap();
    succeed(&mut scratch.lint_and_build().unwrap());
}

#[test]
fn the_rewriter_wraps_all_four_sites_and_each_path_matches_the_plain_run() {
    let scratch = Scratch::new(&BUILT, EACH_PATH).unwrap();
    scratch.write("encoder.rs", ENCODER).unwrap();
    succeed(&mut scratch.rewriter("encoder.rs").unwrap());
    succeed(&mut scratch.lint_and_build().unwrap());
}

#[test]
fn the_demo_draws_no_warning() {
    let scratch = Scratch::new(&BUILT, include_str!("../../examples/demo/main.rs")).unwrap();
    scratch.write("encoder.rs", ENCODER).unwrap();
    succeed(&mut scratch.rewriter("encoder.rs").unwrap());
    assert!(scratch.lint_and_build().is_ok());
}

#[test]
fn the_demo_shows_the_diff_a_lower_peak_and_identical_gradients() {
    let shown = succeed(BUILT.program("xtask").unwrap().arg("demo"));
    let added = shown.lines().filter(|line| line.starts_with('+'));
    assert_eq!(added.filter(|line| line.contains("recompute!")).count(), 4);
    let comparison = Comparison::of(shown);
    assert!(comparison.peak("rewritten") < 0.2 * comparison.peak("plain"));
}
