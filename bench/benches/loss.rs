//! What a loss in chunks adds to a language model's step, beside its layers wrapped alone.
//!
//! `cargo bench --workspace --bench loss`

use anyhow::{Result, ensure};
use tch_checkpoint::{Config, Keep, Policy, Rule};
use tch_checkpoint_bench::language_model::LanguageModel;
use tch_checkpoint_examples::step::{Cost, mebibytes};

const ROUNDS: usize = 9;
const MOST_TIME: f64 = 1.05;

fn main() -> Result<()> {
    let (variables, model) = LanguageModel::new();
    let loss_as_written = Rule::for_name("loss", Policy::new().keep(Keep::All));
    let variants = [
        ("The layers alone", Config::default().rule(loss_as_written)),
        ("The layers and the loss", Config::default()),
        ("Plain", Config::off()),
    ];
    // The variants take turns, so that a slow spell of the machine meets them all. The first round
    // is left out, because a site's first step is checked in full.
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        let mut costs = Vec::new();
        for (_, config) in &variants {
            costs.push(config.scope(|| Cost::of_training(&variables, || model.loss()).1)?);
        }
        rounds.push(costs);
    }

    println!("| Wrapped | Activation peak, MiB | Time |");
    let mut times = Vec::new();
    for (index, (name, _)) in variants.iter().enumerate() {
        let ratio = |costs: &Vec<Cost>| costs[index].time.div_duration_f64(costs[0].time);
        let mut ratios = Vec::from_iter(rounds[1..].iter().map(ratio));
        ratios.sort_by(f64::total_cmp);
        let (peak, time) = (mebibytes(rounds[ROUNDS][index].peak), ratios[ROUNDS / 2]);
        println!("| {name} | {peak:.0} | {time:.2} |");
        times.push(time);
    }
    ensure!(times[1] <= MOST_TIME, "the loss takes too much time");
    Ok(())
}
