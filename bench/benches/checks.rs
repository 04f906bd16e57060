//! What the checks of every step add to the benchmark's models, with every layer checkpointed.
//!
//! `cargo bench --workspace --bench checks -- [START_OF_A_NAME] [SECONDS_FOR_EACH_MODEL]`

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use tch::Device;
use tch_checkpoint::__private::without_routine_checks;
use tch_checkpoint_bench::classifier::Model;
use tch_checkpoint_bench::process::cpu_seconds;

const DEFAULT_SECONDS: f64 = 60.0;

/// The models of `driver/cases.py`, by name.
fn shapes() -> [(&'static str, Value); 5] {
    let stack = |architecture, [layers, width, heads, batch, length]: [i64; 5]| {
        json!({
            "architecture": architecture, "layers": layers, "width": width, "heads": heads,
            "batch": batch, "length": length,
        })
    };
    let resnet = json!({ "architecture": "resnet50", "batch": 4, "side": 224 });
    [
        ("transformer", stack("transformer", [12, 256, 4, 8, 256])),
        (
            "small-transformer",
            stack("transformer", [24, 32, 4, 2, 16]),
        ),
        ("bert-base", stack("bert", [12, 768, 12, 2, 128])),
        ("llama", stack("llama", [8, 512, 8, 2, 256])),
        ("resnet-50", resnet),
    ]
}

/// The times of one kind of step.
#[derive(Default)]
struct Times {
    seconds: Vec<f64>,
    /// The CPU time of all threads, which a busy machine disturbs less than it does `seconds`.
    cpu_seconds: f64,
}

impl Times {
    fn add(&mut self, step: impl FnOnce()) -> Result<()> {
        let (cpu_before, start) = (cpu_seconds()?, Instant::now());
        step();
        self.seconds.push(start.elapsed().as_secs_f64());
        self.cpu_seconds += cpu_seconds()? - cpu_before;
        Ok(())
    }
}

fn main() -> Result<()> {
    let (mut seconds, mut part) = (DEFAULT_SECONDS, String::new());
    for word in std::env::args().skip(1).filter(|it| !it.starts_with("--")) {
        match word.parse() {
            Ok(number) => seconds = number,
            Err(_) => part = word,
        }
    }
    println!("model                rounds   added time   added CPU time");
    for (name, shape) in shapes() {
        if name.starts_with(&part) {
            let model = Model::new(&serde_json::from_value(shape)?, Device::Cpu);
            measure(name, &model, seconds)?;
        }
    }
    Ok(())
}

fn measure(name: &str, model: &Model, seconds: f64) -> Result<()> {
    let step = || model.checkpointed_loss().backward();
    // The first step is checked in full, and the second fills the allocator's caches.
    step();
    step();
    let (mut checked, mut unchecked) = (Times::default(), Times::default());
    let start = Instant::now();
    while checked.seconds.is_empty() || start.elapsed().as_secs_f64() < seconds {
        // Each kind goes first as often as the other, since the machine's speed drifts.
        checked.add(step)?;
        unchecked.add(|| without_routine_checks(step))?;
        unchecked.add(|| without_routine_checks(step))?;
        checked.add(step)?;
    }
    let pairs = checked.seconds.iter().zip(&unchecked.seconds);
    let mut ratios = Vec::from_iter(pairs.map(|(with, without)| with / without));
    ratios.sort_by(f64::total_cmp);
    let rounds = ratios.len();
    let median = (ratios[rounds / 2 - 1] + ratios[rounds / 2]) / 2.0;
    let of_cpu = checked.cpu_seconds / unchecked.cpu_seconds;
    let [added, added_cpu] = [median, of_cpu].map(|ratio| 100.0 * (ratio - 1.0));
    println!("{name:<20}{rounds:>7}{added:>12.1}%{added_cpu:>16.1}%");
    Ok(())
}
