//! The benchmark's harness, on its smallest model. No time is judged here.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{BUILT, interpreter, succeed};

#[test]
fn it_measures_the_same_model_here_and_in_pytorch() {
    let folder = TempDir::new().unwrap();
    let mut driver = xtask::bench::driver(&BUILT, &interpreter()).unwrap();
    driver.args([
        "--model=small-transformer",
        "--rounds=1",
        "--threads=1",
        "--no-compile",
    ]);
    succeed(driver.arg("--output").arg(folder.path()));

    let read = |file| fs::read_to_string(folder.path().join(file)).unwrap();
    let results: Value = serde_json::from_str(&read("results.json")).unwrap();
    let rows = results["cases"][0]["rows"].as_array().unwrap();
    let peak = |side: &str, variant: &str| {
        let row = rows
            .iter()
            .find(|row| row["side"] == side && row["variant"] == variant);
        assert_eq!(row.unwrap()["identical"], true, "{side}, {variant}");
        row.unwrap()["activation_peak"].as_f64().unwrap()
    };
    let meter_over_profiler = peak("tch-checkpoint", "plain") / peak("PyTorch", "plain");
    assert!((meter_over_profiler - 1.0).abs() < 0.02);
    for side in ["tch-checkpoint", "PyTorch"] {
        let peaks = ["every layer", "every second layer", "plain"].map(|row| peak(side, row));
        assert!(peaks[0] < peaks[1] && peaks[1] < peaks[2], "{side}");
    }
    assert!(read("results.svg").contains("every second layer"));
}
