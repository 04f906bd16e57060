//! Code that others wrote: tch's own EfficientNet, from cargo's registry.

use std::fs;

use cargo_metadata::MetadataCommand;
use xtask::command::{Run, cargo};
use xtask::scratch::Scratch;

use crate::support::{BUILT, succeed};

fn published_source() -> String {
    let mut metadata = cargo();
    metadata.args([
        "metadata",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ]);
    let metadata = MetadataCommand::parse(metadata.read().unwrap()).unwrap();
    let tch = metadata
        .packages
        .iter()
        .find(|package| package.name == "tch");
    let manifest = &tch.unwrap().manifest_path;
    fs::read_to_string(manifest.with_file_name("src/vision/efficientnet.rs")).unwrap()
}

#[test]
fn rewritten_it_trains_identically_in_less_memory() {
    // Only tch itself may add a method to `Tensor`, so outside it that takes a trait.
    let swish = "trait Swish { fn swish(&self) -> Tensor; }\nimpl Swish for Tensor {";
    let source = published_source().replace("impl Tensor {", swish);

    let scratch = Scratch::new(&BUILT, include_str!("programs/efficientnet_step.rs")).unwrap();
    scratch.write("efficientnet.rs", &source).unwrap();
    succeed(&mut scratch.rewriter("efficientnet.rs").unwrap());
    succeed(&mut scratch.build().unwrap());
}
