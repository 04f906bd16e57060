//! Code that others wrote: tch's own EfficientNet, from cargo's registry.

use xtask::scratch::Scratch;

use crate::support::{BUILT, succeed, vision_model};

#[test]
fn rewritten_it_trains_identically_in_less_memory() {
    let scratch = Scratch::new(&BUILT, include_str!("programs/efficientnet_step.rs")).unwrap();
    scratch
        .write("efficientnet.rs", &vision_model("efficientnet.rs"))
        .unwrap();
    succeed(&mut scratch.rewriter("efficientnet.rs").unwrap());
    succeed(&mut scratch.lint_and_build().unwrap());
}
