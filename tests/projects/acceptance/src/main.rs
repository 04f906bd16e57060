//! Trains four models of rust-bert as published and as rewritten, and judges the difference.

use std::process::ExitCode;

use tch::nn::{Adam, OptimizerConfig, Path, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint_examples::step::{Step, mebibytes};

mod before {
    use published as rust_bert;
    include!("models.rs");
}

mod after {
    use rewritten as rust_bert;
    include!("models.rs");
}

const LAYERS: i64 = 8;
const WIDTH: i64 = 64;
const HEADS: i64 = 4;
const FEED_FORWARD: i64 = 4 * WIDTH;
const VOCABULARY: i64 = 64;
const BATCH: i64 = 4;
const LENGTH: i64 = 128;

/// A site's first step checks its replay, so the later ones take another path.
const STEPS: i64 = 3;
const LARGEST_PERCENT_HELD: f64 = 30.0;

/// A forward pass in training mode, from tokens.
type Logits = Box<dyn Fn(&Tensor) -> Tensor>;
type Model = fn(Path) -> Logits;

fn train(model: Model) -> Vec<Step> {
    tch::manual_seed(0);
    let variables = VarStore::new(Device::Cpu);
    let logits = model(variables.root());
    let mut optimizer = Adam::default().build(&variables, 1e-3).unwrap();
    let random = || Tensor::randint(VOCABULARY, [BATCH, LENGTH], (Kind::Int64, Device::Cpu));
    let (tokens, labels) = (random(), random().view(-1));
    let loss = || {
        logits(&tokens)
            .view([-1, VOCABULARY])
            .cross_entropy_for_logits(&labels)
    };
    let step = |seed| {
        let step = Step::run(&variables, seed, loss);
        assert!(step.loss.is_finite(), "equal NaNs would prove nothing");
        optimizer.step();
        step
    };
    (1..=STEPS).map(step).collect()
}

/// Prints a row, and says whether the targets are met.
fn judge(name: &str, before: &[Step], after: &[Step]) -> bool {
    let most = |bytes: fn(&Step) -> usize| {
        [before, after].map(|steps| mebibytes(steps.iter().map(bytes).max().unwrap()))
    };
    let [held_before, held_after] = most(|step| step.cost.held);
    let [peak_before, peak_after] = most(|step| step.cost.peak);
    let percent = 100.0 * held_after / held_before;
    let mut steps = before.iter().zip(after);
    let difference = steps.find_map(|(one, other)| one.outcome.difference(&other.outcome));
    let verdict = difference.map_or("identical".into(), |value| format!("{value} differs"));
    println!(
        "{name:5}  {held_before:8.1} to {held_after:5.1} MiB  {percent:5.1}%  \
         {peak_before:6.1} to {peak_after:5.1} MiB  {verdict}"
    );
    difference.is_none() && percent <= LARGEST_PERCENT_HELD
}

fn main() -> ExitCode {
    // All of these run before the first region installs its hooks.
    let plain = before::MODELS.map(|(_, model)| train(model));
    println!("model     held after forward   share      activation peak  {STEPS} steps");
    let mut missed = Vec::new();
    for ((name, model), plain) in after::MODELS.into_iter().zip(plain) {
        if !judge(name, &plain, &train(model)) {
            missed.push(name);
        }
    }
    if missed.is_empty() {
        return ExitCode::SUCCESS;
    }
    let missed = missed.join(", ");
    eprintln!("error: not identical, or over {LARGEST_PERCENT_HELD}% held: {missed}");
    ExitCode::FAILURE
}
