//! How much offload pins, and what it does where it may pin no more.

use std::fs;
use std::process::Command;

use tch::{Kind, Tensor};
use tch_checkpoint::{Config, Offload, Policy, checkpoint_with, last_step};
use tch_checkpoint_bench::Figures;
use tch_checkpoint_dry_cuda::{Log, set_capacity, take_log};

use crate::llama::llama;
use crate::support::{GIB, GPU, MIB, in_new_process, leaf, on_dry_cuda, use_dry_cuda};

const PIN_LIMIT: &str = "TCH_CHECKPOINT_PIN_LIMIT";

fn llama_step(tokens: i64) -> Figures {
    let (llama, config) = (llama(tokens), Config::new(to(Offload::Host)));
    Figures::of_step(GPU, || config.scope(|| llama.loss()).unwrap())
}

fn to(place: Offload) -> Policy {
    Policy::new().offload(place)
}

/// A step of nine regions, of which all but the last can move an input of this size.
fn chain_step(policy: &Policy, bytes: usize) -> Log {
    let input = leaf(&[bytes as i64 / 4], Kind::Float);
    let layer = |hidden: Tensor, _| checkpoint_with(policy, || hidden.sin().cos());
    Figures::of_step(GPU, || (0..9).fold(&input * 2.0, layer).sum(None)).log
}

/// What the last step offloaded. The log also counts the copies of checksums.
pub(crate) fn moved() -> usize {
    let sites = last_step().sites;
    sites.iter().map(|site| site.offloaded_bytes).sum()
}

/// Runs enough backward passes without offload for all of its memory to be unpinned.
pub(crate) fn idle_until_unpinned() {
    for _ in 0..=20 {
        Tensor::from(1.0).set_requires_grad(true).backward();
    }
}

/// Runs `body` on dry CUDA with one more variable, and returns the warnings that it printed.
fn warnings_of(prepare: fn(&mut Command), body: impl FnOnce()) -> Option<Vec<String>> {
    let stderr = in_new_process(prepare, || {
        assert!(tch_checkpoint::load_cuda());
        body();
    })?;
    let warnings = stderr
        .lines()
        .filter(|line| line.contains("tch-checkpoint: "));
    Some(warnings.map(String::from).collect())
}

#[track_caller]
fn assert_one_warning(warnings: Option<Vec<String>>, phrase: &str) {
    if let Some(warnings) = warnings {
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert!(warnings[0].contains(phrase), "{warnings:?}");
        assert!(warnings[0].contains(PIN_LIMIT), "{warnings:?}");
    }
}

#[test]
fn little_more_is_pinned_than_moved() {
    on_dry_cuda(|| {
        // A boundary is then just over a power of two.
        let log = llama_step(70_000).log;
        let ratio = log.pinned as f64 / moved() as f64;
        assert!((1.0..=1.1).contains(&ratio), "{ratio}");
    });
}

#[test]
fn another_length_uses_what_is_pinned_already() {
    on_dry_cuda(|| {
        let mut most_moved = 0;
        for tokens in [8192, 7000, 3001, 9000] {
            let log = llama_step(tokens).log;
            most_moved = most_moved.max(moved());
            let ratio = log.pinned as f64 / most_moved as f64;
            println!("{tokens} tokens: {} pinned, {ratio:.3}", log.pinned);
            assert!((1.0..=1.1).contains(&ratio), "{ratio} at {tokens} tokens");
        }
    });
}

#[test]
fn what_recent_steps_have_not_needed_is_unpinned() {
    on_dry_cuda(|| {
        let policy = to(Offload::Host);
        let long = chain_step(&policy, 256 * MIB);
        // A few short steps are no reason to wait for the device.
        for _ in 0..10 {
            let log = chain_step(&policy, 150 * MIB);
            assert!(log.pinned >= long.pinned);
        }
        for _ in 0..11 {
            chain_step(&policy, 150 * MIB);
        }
        let log = chain_step(&policy, 150 * MIB);
        assert!(log.pinned * 10 <= moved() * 11, "{}", log.pinned);
        assert_eq!(log.waits, ["cudaDeviceSynchronize"]);

        idle_until_unpinned();
        // The checks may keep a little of their own.
        assert!(take_log().pinned < MIB);
    });
}

#[test]
fn where_the_system_pins_only_one_gib_a_llama_trains_with_one_warning() {
    let as_on_wsl = |command: &mut Command| {
        use_dry_cuda(command);
        command.env("DRY_CUDA_PIN_GIB", "1");
    };
    let warnings = warnings_of(as_on_wsl, || {
        for _ in 0..2 {
            let log = llama_step(5120).log;
            assert_eq!(moved(), 31 * 40 * MIB);
            assert!(log.to_host >= moved() && log.to_device >= moved());
            assert_eq!(last_step().warnings.len(), 1, "{}", last_step());
            assert!(last_step().sites[0].held_bytes < GIB / 4);
        }
        // The rest of the program can still pin.
        let batch = Tensor::empty([64 << 20], (Kind::Uint8, tch::Device::Cpu));
        drop(batch.f_internal_pin_memory(GPU).unwrap());
    });
    assert_one_warning(warnings, "the system refuses to pin more");
}

fn with_a_limit_of_10_mib(command: &mut Command) {
    use_dry_cuda(command);
    command.env(PIN_LIMIT, "10MiB");
}

#[test]
fn the_limit_bounds_what_is_pinned_on_the_way_to_either_place() {
    let warnings = warnings_of(with_a_limit_of_10_mib, || {
        for place in [Offload::Host, Offload::Disk] {
            for bytes in [3 * MIB, 11 * MIB] {
                let log = chain_step(&to(place), bytes);
                assert!(log.to_host >= 8 * bytes && log.to_device >= 7 * bytes);
                // The checks pin a few bytes of their own.
                assert!(log.pinned / MIB <= 10, "{} to {place:?}", log.pinned);
            }
        }
    });
    assert_one_warning(warnings, "pageable memory");
}

fn all_of_the_hosts_memory() -> usize {
    let figures = fs::read_to_string("/proc/meminfo").unwrap();
    let mut words = figures.split_whitespace();
    assert_eq!(words.next(), Some("MemTotal:"));
    words.next().unwrap().parse::<usize>().unwrap() * 1024
}

#[test]
fn what_the_host_has_no_room_for_stays_on_the_device() {
    let warnings = warnings_of(with_a_limit_of_10_mib, || {
        set_capacity(1 << 50);
        for _ in 0..2 {
            chain_step(&to(Offload::Host), all_of_the_hosts_memory());
            let site = &last_step().sites[0];
            assert_eq!(site.offloaded_bytes, 0);
            assert!(site.replayed_operators > 0);
        }
    });
    assert_one_warning(warnings, "stay on their device");
}

#[test]
fn a_limit_that_is_no_size_is_an_error_that_names_it() {
    let with_a_mistake = |command: &mut Command| {
        use_dry_cuda(command);
        command.env(PIN_LIMIT, "64");
    };
    warnings_of(with_a_mistake, || {
        let input = leaf(&[4], Kind::Float);
        let output = checkpoint_with(&to(Offload::Host), || input.sin().cos());
        let error = output.sum(None).f_backward().unwrap_err().to_string();
        assert!(error.contains("PIN_LIMIT: `64` is not a size"), "{error}");
    });
}
