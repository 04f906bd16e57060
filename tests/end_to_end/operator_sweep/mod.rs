//! Every differentiable operator in PyTorch's own test database, against its plain run.

mod exported;
mod sample;
mod tile_rules;

use std::io::{Write, stderr};
use std::path::Path;

use tch::TchError;
use tch_checkpoint::{Mode, set_mode};

use crate::support::lock_libtorch;
use exported::{ENTRIES, folder};
use sample::{Inputs, Sample};

/// How much a sample proved. An entry counts as its best sample.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Proof {
    /// It could not be compared, for this reason.
    Nothing(String),
    /// It matched, but the region kept the operator's results.
    Kept,
    /// It matched, and backward replayed the operator.
    Replayed,
}

#[test]
fn each_pytorch_operator_matches_its_plain_run() {
    let entries = ENTRIES.iter().filter(|entry| entry.differentiable);

    let _libtorch = lock_libtorch();
    tch::jit::set_graph_executor_optimize(false);
    let (mut operators, mut in_place_variants, mut samples) = (0, 0, 0);
    let (mut notes, mut mismatches) = (String::new(), Vec::new());
    for entry in entries {
        let mut best = None;
        for file in &entry.files {
            match compare(&folder().join(file)) {
                Ok(proof) => {
                    samples += usize::from(!matches!(proof, Proof::Nothing(_)));
                    best = best.max(Some(proof));
                }
                Err(mismatch) => mismatches.push(format!("{file}: {mismatch}")),
            }
        }
        let name = format!("{}{}", entry.name, if entry.in_place { "_" } else { "" });
        match best {
            Some(Proof::Replayed) if entry.in_place => in_place_variants += 1,
            Some(Proof::Replayed) => operators += 1,
            Some(Proof::Kept) => notes += &format!("  kept, not replayed: {name}\n"),
            Some(Proof::Nothing(why)) => notes += &format!("  not compared: {name}: {why}\n"),
            None if entry.files.is_empty() => {
                notes += &format!("  not exported: {name}: {:.100}\n", entry.obstacle);
            }
            None => {}
        }
    }
    set_mode(Mode::On);

    // The test harness would hide what `eprint!` writes.
    let summary = format!(
        "operator sweep: {operators} operators and {in_place_variants} in-place variants \
         replayed, {samples} samples identical\n{notes}"
    );
    stderr().write_all(summary.as_bytes()).unwrap();
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    assert!(operators >= 540 && in_place_variants >= 120);
}

/// Fails with the first way in which checkpointing changes this sample.
fn compare(file: &Path) -> Result<Proof, String> {
    let sample = match Sample::load(file) {
        Ok(sample) => sample,
        Err(error) => return Ok(Proof::Nothing(first_line(&error))),
    };
    let mut proof = Proof::Replayed;
    for inputs in [Inputs::MadeInside, Inputs::MadeOutside] {
        let plain = match (sample.run_plain(inputs), sample.run_plain(inputs)) {
            (Ok(plain), Ok(again)) if plain.difference(&again).is_none() => plain,
            (Ok(_), Ok(_)) => return Ok(Proof::Nothing("its plain run varies".to_owned())),
            (Err(error), _) | (_, Err(error)) => return Ok(Proof::Nothing(first_line(&error))),
        };
        for mode in [Mode::On, Mode::Verify] {
            set_mode(mode);
            let describe = |fault: &str| format!("inputs {inputs:?}, mode {mode:?}: {fault}");
            let run = sample.run_in_region(inputs);
            let run = run.map_err(|error| describe(&first_line(&error)))?;
            if let Some(value) = plain.difference(&run) {
                return Err(describe(&format!("{value} differs")));
            }
            if inputs == Inputs::MadeInside && !run.was_replayed() {
                proof = Proof::Kept;
            }
        }
    }
    Ok(proof)
}

fn first_line(error: &TchError) -> String {
    let text = error.to_string();
    let cause = text.lines().rfind(|line| line.starts_with("RuntimeError"));
    cause.or(text.lines().next()).unwrap_or("").to_owned()
}
