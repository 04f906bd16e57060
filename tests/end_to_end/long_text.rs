//! The example with tiles, on real weights from the Hugging Face hub.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use xtask::command::checkout;

use crate::support::{BUILT, column, fail, python, succeed};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M";
const TEXT: &str = "LICENSE-APACHE";

fn long_text() -> Command {
    let mut example = BUILT.program("long_text").unwrap();
    example.current_dir(checkout()).arg(TEXT);
    example
}

#[test]
fn it_starts_at_the_loss_of_pytorch_transformers_and_charts_its_memory() {
    let folder = TempDir::new().unwrap();
    let chart = folder.path().join("memory.svg");
    let flags = ["--length=128", "--steps=1", "--chart"];
    let ours = column(&succeed(long_text().args(flags).arg(&chart)), "loss")[0];
    assert!(fs::read_to_string(chart).unwrap().contains("<polyline"));

    let mut peer = python("loss_by_transformers.py");
    let theirs = succeed(peer.current_dir(checkout()).args([MODEL, TEXT, "128"]));
    assert!((ours - theirs.trim().parse::<f32>().unwrap()).abs() < 1e-4);
}

#[test]
fn tiles_take_under_two_fifths_of_the_peak_at_2048_tokens() {
    let run = |flags: &[&str]| succeed(long_text().args(["--steps=1", "--peak=none"]).args(flags));
    let (tiled, whole) = (run(&[]), run(&["--no-tiles"]));
    assert!((column(&tiled, "loss")[0] - column(&whole, "loss")[0]).abs() < 1e-5);
    assert!(column(&tiled, "peak")[0] <= 0.4 * column(&whole, "peak")[0]);
}

#[test]
fn it_refuses_what_it_cannot_train() {
    let refusal = |argument: &str| fail(long_text().arg(argument));
    assert!(refusal("--length=100000").contains("lower --length"));
    assert!(refusal("--peak=much").contains("6GiB"));
    assert!(refusal("--chart=memory.png").contains("must end in .svg"));
    assert!(refusal("--model=.").contains("has no config.json"));
}
