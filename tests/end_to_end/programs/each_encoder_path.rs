//! Compares each path of the checkpointed `encoder.rs` beside this file with the plain encoder's.

mod encoder;

use tch::Device;
use tch::nn::VarStore;
use tch_checkpoint_examples::bert::{self, Config, Layer, Packing, Tokens, attention_bias};
use tch_checkpoint_examples::demo::{Forward, New};
use tch_checkpoint_examples::step::Step;
use tch_checkpoint_examples::synthetic::{Batch, wave_loss};

const LAYERS: i64 = 5;

fn step<E>(new: New<E>, forward: Forward<E>, batch: &Batch, tokens: Tokens) -> Step {
    tch::manual_seed(0);
    let variables = VarStore::new(Device::Cpu);
    let encoder = new(&variables.root(), &Config::sized(LAYERS, 64, 4));
    let encode = || forward(&encoder, &batch.hidden, &batch.mask, tokens, true);
    Step::run(&variables, 1, || wave_loss(&encode()))
}

fn main() {
    tch::manual_seed(0);
    let batch = Batch::random([4, 32, 64], Device::Cpu);
    let subset = batch.hidden.select(2, 0).gt(0.5).logical_and(&batch.mask);
    let paths = [
        ("padded", Tokens::Padded, vec![LAYERS]),
        ("unpadded", Tokens::Unpadded, vec![LAYERS]),
        ("subset", Tokens::Subset(&subset), vec![LAYERS - 1, 1]),
    ];
    for (path, tokens, regions_by_site) in paths {
        let plain = step(bert::Encoder::new, bert::Encoder::forward, &batch, tokens);
        let wrapped = step(
            encoder::Encoder::new,
            encoder::Encoder::forward,
            &batch,
            tokens,
        );
        let sites = tch_checkpoint::last_step().sites;

        assert_eq!(plain.outcome.difference(&wrapped.outcome), None, "{path}");
        let regions: Vec<_> = sites.iter().map(|site| site.regions as i64).collect();
        assert_eq!(regions, regions_by_site, "{path}");
        assert!(
            sites.iter().all(|site| site.replayed_operators > 0),
            "{path}"
        );
        let (before, after) = (plain.cost.held, wrapped.cost.held);
        println!("{path}: {after} of {before} bytes held");
        assert!(after * 5 < before, "{path}");
    }
}
