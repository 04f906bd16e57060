//! `peak` within the limits of the process itself, over whole runs with AdamW and changing shapes.

#![cfg(target_os = "linux")]

use std::fs;

use tch::nn::{self, AdamW, OptimizerConfig, VarStore};
use tch::{Device, Kind, Tensor};
use tch_checkpoint::{Config, Peak, Policy, checkpoint_with, last_step};

use crate::process::{MIB, in_own_process, limit_addresses, status};
use crate::support::{FLOAT, fresh_site, input, total, work};

const WIDTH: i64 = 32;
/// The longest makes hidden states of 6 MiB, of which the plain run holds over a hundred.
const ROWS: [i64; 5] = [30_000, 49_000, 9_000, 41_000, 49_152];
const ROOM: usize = 350 * MIB;

/// Returns the trained weights, and how many operators the last step replayed.
fn train(policy: Policy, rows: &[i64]) -> (Vec<Tensor>, usize) {
    tch::manual_seed(0);
    let (variables, site) = (VarStore::new(Device::Cpu), fresh_site(policy));
    let layer = |index| nn::linear(variables.root() / index, WIDTH, WIDTH, Default::default());
    let layers = Vec::from_iter((0..24).map(layer));
    let mut optimizer = AdamW::default().build(&variables, 0.01).unwrap();
    for &count in rows {
        let mut hidden = Tensor::randn([count, WIDTH], FLOAT);
        for (turn, layer) in site.layers(&layers) {
            let guard = turn.begin();
            let inner = hidden.apply(layer).square().square().hardtanh().square();
            hidden = guard.end(&hidden + inner);
        }
        optimizer.backward_step(&hidden.square().mean(Kind::Float));
        assert_eq!(last_step().warnings, [""; 0]);
    }
    let replayed = last_step()
        .sites
        .iter()
        .map(|site| site.replayed_operators)
        .sum();
    (variables.trainable_variables(), replayed)
}

fn plain_weights() -> Vec<Tensor> {
    Config::off()
        .scope(|| train(Policy::new(), &ROWS).0)
        .unwrap()
}

/// The most that was resident while `program` ran.
fn resident_peak<T>(program: impl FnOnce() -> T) -> (T, usize) {
    fs::write("/proc/self/clear_refs", "5").unwrap();
    (program(), status("VmHWM:"))
}

#[test]
fn a_total_bounds_the_resident_size() {
    in_own_process(|| {
        let (_, every_layer) = train(Policy::new(), &[8]);
        let total = status("VmRSS:") + ROOM;
        let policy = Policy::new().peak(Peak::Total(total as u64));
        let ((weights, replayed), peak) = resident_peak(|| train(policy, &ROWS));
        let (plain, plain_peak) = resident_peak(plain_weights);
        assert!(
            peak <= total && total < plain_peak,
            "{peak} of {total}, and plain {plain_peak}"
        );
        assert!(weights == plain && replayed <= every_layer);
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn a_total_takes_back_the_holes_that_other_code_has_left() {
    in_own_process(|| {
        const BLOCK: usize = 64 << 10;
        train(Policy::new(), &[8]);
        let total = status("VmRSS:") + ROOM;
        let mut blocks = Vec::from_iter((0..ROOM / BLOCK).map(|_| vec![1_u8; BLOCK]));
        // The blocks that stay keep `malloc` from giving the others' pages back by itself.
        for run in blocks.chunks_mut(32) {
            run[1..].fill_with(Vec::new);
        }
        assert!(status("VmRSS:") > total - 20 * MIB);
        let policy = Policy::new().peak(Peak::Total(total as u64));
        train(policy.clone(), &[8]);
        let (_, peak) = resident_peak(|| train(policy, &ROWS[..2]));
        assert!(peak <= total, "{peak} of {total}");
    });
}

#[test]
fn auto_stays_within_a_limit_on_addresses_and_the_error_beyond_it_says_why() {
    in_own_process(|| {
        let plain = plain_weights();
        let (_, every_layer) = train(Policy::new(), &[8]);
        limit_addresses(ROOM);
        let (weights, replayed) = train(Policy::new().peak(Peak::Auto), &ROWS);
        assert!(weights == plain && replayed <= every_layer);
        let too_large = std::panic::catch_unwind(|| train(Policy::new(), &[400_000]).1);
        let message = too_large.unwrap_err().downcast::<String>().unwrap();
        assert!(
            message.contains("of held activations") && message.contains("set `peak"),
            "{message}"
        );
    });
}

#[test]
fn a_total_that_is_too_small_is_told_the_least_total() {
    in_own_process(|| {
        let policy = Policy::new().peak(Peak::Total(MIB as u64));
        total(&checkpoint_with(&policy, || work(&input()))).backward();
        let warnings = last_step().warnings;
        assert!(
            matches!(&warnings[..], [one] if one.contains("MiB in total, of which")),
            "{warnings:?}"
        );
        assert!(warnings[0].contains("the step began above it"));
    });
}

/// The runtime aims below a total, so a step can run out of room and still meet it.
#[test]
fn a_total_warns_exactly_if_the_process_exceeds_it_and_gives_the_real_size() {
    in_own_process(|| {
        let step = |total_bytes: usize| {
            let policy = Policy::new().peak(Peak::Total(total_bytes as u64));
            let input = Tensor::ones([10 * MIB as i64], FLOAT).set_requires_grad(true);
            let train = || total(&checkpoint_with(&policy, || input.sin().sin().sin())).backward();
            let ((), peak) = resident_peak(train);
            (peak, last_step().warnings)
        };
        step(MIB);
        let (least, warnings) = step(MIB);
        let figure = warnings[0].split(" MiB in total").next().unwrap();
        let reported: f64 = figure.rsplit(' ').next().unwrap().parse().unwrap();
        let measured = least as f64 / MIB as f64;
        assert!(
            (reported - measured).abs() < 2.0,
            "{measured}: {warnings:?}"
        );

        let limit = least + 12 * MIB;
        let (peak, warnings) = step(limit);
        let is_warned = warnings.iter().any(|warning| warning.contains("`peak = "));
        assert_eq!(is_warned, peak > limit, "{peak} of {limit}: {warnings:?}");
    });
}
