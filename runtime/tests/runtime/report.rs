//! The report tells where the memory went.

use tch::{Device, Kind};
use tch_checkpoint::{Policy, checkpoint, last_step, memory};

use crate::stack::Stack;
use crate::support::*;

#[test]
fn its_bytes_agree_with_the_allocator() {
    let run = Stack::small().under(Policy::new().every(1));
    let _alone = alone();
    let site = &run.report.sites[0];
    let plain = Run::plain(|| Stack::small().step()).held;
    assert!(site.saved_bytes.abs_diff(plain) < plain / 100);
    assert!(run.report.warnings.is_empty());

    let table = run.report.to_string();
    let row: Vec<_> = table
        .lines()
        .nth(1)
        .unwrap()
        .split_whitespace()
        .take(5)
        .collect();
    assert_eq!(row, ["Stack::forward.blocks", "Block", "6", "of", "6"]);
    let json: serde_json::Value = serde_json::from_str(&run.report.to_json()).unwrap();
    assert_eq!(json["sites"][0]["held_bytes"], site.held_bytes);
    assert_eq!(json["sites"][0]["replayed_by_name"]["mm"], 24);
}

#[test]
fn it_warns_when_the_outputs_hold_the_activations() {
    let _alone = alone();
    let x = input();
    let (y, _scores) = checkpoint(|| {
        let scores = x.matmul(&x.tr()).softmax(-1, Kind::Float);
        (scores.matmul(&x), scores)
    });
    total(&y).backward();
    assert!(last_step().warnings[0].contains("cannot free 100% of what"));
}

#[test]
fn the_chart_shows_the_peak() {
    let _alone = alone();
    let svg = memory::chart(Device::Cpu, || drop(tch::Tensor::zeros([3 << 18], FLOAT))).unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("peak 3.0 MiB"));
}
