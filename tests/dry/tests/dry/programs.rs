//! Whole programs on dry CUDA: PyTorch, the benchmark and the check for GPUs.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;
use xtask::setup::PYTHON_VARIABLE;

use crate::support::{BUILT, succeed, use_dry_cuda};

fn python() -> PathBuf {
    env::var_os(PYTHON_VARIABLE)
        .expect("run `cargo xtask setup`")
        .into()
}

#[test]
fn pytorchs_events_show_whether_a_copy_is_hidden() {
    let mut script = Command::new(python());
    use_dry_cuda(script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dry/clock.py")));
    let reported: [f64; 4] = serde_json::from_str(&succeed(&mut script)[0]).unwrap();
    let (product, copy) = (
        2e3 * 8192_f64.powi(3) / 700e12,
        2e3 * 8192_f64.powi(2) / 50e9,
    );
    for (reported, expected) in reported
        .into_iter()
        .zip([product, copy, copy, product + copy])
    {
        assert!(
            (reported - expected).abs() < 1e-3,
            "{reported} ms, not {expected}"
        );
    }
}

#[test]
fn the_benchmark_counts_the_same_llama_here_and_in_pytorch() {
    let folder = TempDir::new().unwrap();
    let mut driver = xtask::bench::dry_driver(&BUILT, &python()).unwrap();
    succeed(
        driver
            .args(["--model=llama-8b", "--no-search", "--no-checks", "--output"])
            .arg(folder.path()),
    );
    let results = fs::read_to_string(folder.path().join("dry.json")).unwrap();
    let results: Value = serde_json::from_str(&results).unwrap();
    let rows = results["cases"][0]["rows"].as_array().unwrap();
    for variant in ["plain", "every layer"] {
        let rows: Vec<_> = rows
            .iter()
            .filter(|row| row["variant"] == variant)
            .collect();
        for figure in ["peak", "launches", "modelled_seconds"] {
            let [ours, theirs] = [0, 1].map(|side| rows[side][figure].as_f64().unwrap());
            assert!(
                (ours / theirs - 1.0).abs() < 0.01,
                "{variant}, {figure}: {ours} and {theirs}"
            );
        }
    }
}

#[test]
fn the_check_for_gpus_runs_to_its_end_and_claims_no_value() {
    let mut check = BUILT.program("exactness").unwrap();
    use_dry_cuda(&mut check);
    let [table, _] = succeed(&mut check);
    assert!(table.contains("ran on dry CUDA") && !table.contains("identical"));
}
