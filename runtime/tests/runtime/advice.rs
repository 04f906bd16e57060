//! A setting that does nothing gets a warning that names its site and what to try.

use std::env;
use std::process::Command;

use tch::{Kind, Tensor};
use tch_checkpoint::{Budget, Config, Keep, Offload, Policy, budget_costs, last_step};

use crate::support::*;

/// The one warning of a step of eight layers.
#[track_caller]
fn warning(policy: Policy, rows: i64, block: fn(&Tensor) -> Tensor) -> String {
    let _alone = alone();
    let layers = fresh_site(policy).layers(0..8);
    let output = layers.fold(leaf(&[rows, WIDTH]) * 1.0, |x, (turn, _)| {
        turn.begin().end(block(&x))
    });
    output.sum(Kind::Float).backward();
    let [warning] = &last_step().warnings[..] else {
        panic!("{}", last_step());
    };
    assert!(warning.contains(file!()), "{warning}");
    warning.clone()
}

#[test]
fn each_is_named() {
    let keep = |name: &str| Policy::new().keep(Keep::Operators(vec![name.into()]));
    let attend = |x: &Tensor| work(&x.softmax(-1, None));
    for (policy, advice) in [
        (Policy::new().every(100), "picked none of its 8 calls"),
        (keep("softmax"), "did you mean `_softmax`?"),
        (keep("bmm"), "`bmm`, which it never ran"),
        (
            Policy::new().keep(Keep::Matmul),
            "`matmul`, which it never ran",
        ),
        (
            Policy::new().offload(Offload::Disk),
            "`offload` moved no byte",
        ),
        (
            Policy::new().budget(Budget::Bytes(25)),
            "did you mean \"25%\"?",
        ),
    ] {
        let warning = warning(policy, 64, attend);
        assert!(warning.contains(advice), "{warning}");
    }
    assert!(warning(Policy::new(), 2048, Tensor::sin).contains("holds as much as the plain run"));
}

#[test]
fn a_step_that_peaks_like_the_plain_run_is_told_to_set_a_peak() {
    let _alone = alone();
    let x = leaf(&[4096, WIDTH]);
    let output = region(fresh_site(Policy::new()), || work(&work(&x)));
    output.sum(Kind::Float).backward();
    let warnings = last_step().warnings;
    assert!(
        matches!(&warnings[..], [one] if one.contains("set `peak`")),
        "{warnings:?}"
    );
}

#[test]
fn a_short_batch_that_peaks_with_its_gradients_gets_no_advice() {
    let _alone = alone();
    let weights = Vec::from_iter((0..8).map(|_| leaf(&[2048, 2048])));
    let layers = fresh_site(Policy::new()).layers(&weights);
    let output = layers.fold(leaf(&[16, 2048]), |x, (turn, w)| {
        turn.begin().end(work(&x.mm(w)))
    });
    output.sum(Kind::Float).backward();
    let report = last_step();
    let peak = report.peak.as_ref().unwrap();
    assert!(report.sites[0].saved_bytes > 1 << 20 && 100 * peak.bytes > 95 * peak.plain_bytes);
    assert_eq!(report.warnings, [""; 0]);
}

#[test]
fn a_loop_of_loops_that_frees_most_of_its_memory_gets_no_advice() {
    let _alone = alone();
    let [outer, inner] = [(); 2].map(|()| fresh_site(Policy::new()));
    let stage = |x: Tensor| {
        let blocks = inner.layers(0..3);
        blocks
            .fold(x, |x, (turn, _)| turn.begin().end(work(&x)))
            .sin()
    };
    let stages = outer.layers(0..4);
    let output = stages.fold(leaf(&[4096, WIDTH]) * 1.0, |x, (turn, _)| {
        turn.begin().end(stage(x))
    });
    output.sum(Kind::Float).backward();
    let report = last_step();
    assert!(
        report.sites[0].held_bytes >= report.sites[0].saved_bytes,
        "{report}"
    );
    assert_eq!(report.warnings, [""; 0]);
}

#[test]
fn each_budget_is_priced_with_its_peak() {
    let _alone = alone();
    let program = |site: tch_checkpoint::__private::Site| {
        let (x, w) = (input(), weight());
        model_is_built();
        let layers = site.layers(0..12);
        let y = layers.fold(x.shallow_clone(), |x, (turn, _)| {
            turn.begin().end(layer(&x, &w))
        });
        backward_from_sum(y, &[&x, &w])
    };
    let costs = budget_costs(|| drop(program(fresh_site(Policy::new())))).unwrap();
    let cost = costs.within(Budget::Percent(60.0)).unwrap();
    let site = fresh_site(Policy::new().budget(Budget::Bytes(cost.bytes as u64)));
    let [_, run] = [(); 2].map(|()| Run::of(|| program(site)));
    assert!(
        (cost.peak_bytes * 85 / 100..=cost.peak_bytes).contains(&run.peak),
        "{cost:?} {}",
        run.peak
    );
}

#[test]
fn a_missing_spill_folder_is_named_before_training() {
    const FOLDER: &str = "TCH_CHECKPOINT_SPILL_DIR";
    if env::var_os(FOLDER).is_some_and(|folder| folder == "no such folder") {
        return Config::new(Policy::new().offload(Offload::Disk))
            .install()
            .unwrap();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(FOLDER, "no such folder")
        .output()
        .unwrap();
    let warned = String::from_utf8_lossy(&output.stderr);
    assert!(
        warned.contains("there is no folder no such folder; make it"),
        "{warned}"
    );
}
