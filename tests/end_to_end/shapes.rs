//! Wrapped code of every shape compiles without a warning, and trains as the plain code does.

use xtask::scratch::Scratch;

use crate::support::{BUILT, succeed, vision_model};

const SHAPES: &str = include_str!("../../rewriter/syntax/tests/fixtures/shapes.rs");
const LAYERS: &str = include_str!("../../rewriter/syntax/tests/fixtures/layers.rs");

fn in_three_versions(main: &str) -> Scratch<'static> {
    let scratch = Scratch::new(&BUILT, main).unwrap();
    scratch.write("layers.rs", LAYERS).unwrap();
    for file in ["plain.rs", "calls.rs", "attributes.rs"] {
        scratch.write(file, SHAPES).unwrap();
    }
    succeed(&mut scratch.rewriter("calls.rs").unwrap());
    succeed(
        scratch
            .rewriter("attributes.rs")
            .unwrap()
            .arg("--emit=attribute"),
    );
    scratch
}

#[test]
fn each_trains_identically_and_holds_less() {
    let scratch = in_three_versions(include_str!("programs/each_shape.rs"));
    succeed(&mut scratch.lint_and_build().unwrap());
}

#[test]
fn none_draws_a_warning_on_any_edition() {
    let scratch = in_three_versions(
        "#![forbid(unsafe_code)] pub mod attributes; pub mod calls; pub mod layers; pub mod plain;",
    );
    for edition in ["2018", "2021", "2024"] {
        let lints = [
            "-Dwarnings",
            "-Drust_2018_idioms",
            "-Dunused_qualifications",
            "-Aelided_lifetimes_in_paths",
        ];
        succeed(scratch.clippy(edition).unwrap().args(lints));
    }
}

#[test]
fn the_models_of_tch_compile_and_two_built_ones_train_identically() {
    let scratch = Scratch::new(&BUILT, include_str!("programs/vision_models.rs")).unwrap();
    for model in [
        "convmixer",
        "densenet",
        "dinov2",
        "efficientnet",
        "mobilenet",
        "resnet",
        "vgg",
    ] {
        let file = format!("{model}.rs");
        scratch.write(&file, &vision_model(&file)).unwrap();
        succeed(&mut scratch.rewriter(&file).unwrap());
    }
    succeed(
        scratch
            .clippy("2021")
            .unwrap()
            .args(["-Dwarnings", "-Aclippy::too_many_arguments"]),
    );
    succeed(&mut scratch.lint_and_build().unwrap());
}

#[test]
fn what_each_release_wrote_compiles() {
    for source in [
        include_str!("../../rewriter/tests/release_0_1/calls.rs"),
        include_str!("../../rewriter/tests/release_0_1/attributes.rs"),
        include_str!("../../rewriter/tests/release_0_2/calls.rs"),
        include_str!("../../rewriter/tests/release_0_2/attributes.rs"),
        include_str!("../../rewriter/tests/release_0_3/calls.rs"),
        include_str!("../../rewriter/tests/release_0_3/attributes.rs"),
    ] {
        let scratch = Scratch::new(&BUILT, source).unwrap();
        succeed(scratch.clippy("2021").unwrap().arg("-Dwarnings"));
    }
}
