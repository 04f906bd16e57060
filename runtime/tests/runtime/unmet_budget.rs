//! A budget that cannot be met holds only what it must, and says so once.

use std::env;
use std::process::Command;

use tch::Tensor;
use tch_checkpoint::__private::Site;
use tch_checkpoint::{Budget, Policy};

use crate::support::*;

pub(crate) const UNMET: &str = "cannot be met";

/// Four layers whose scores grow with the square of the tokens, and their inputs only in line.
fn attention(site: Site, tokens: i64) -> (Run, Run) {
    let program = || {
        let x = leaf(&[tokens, WIDTH]);
        model_is_built();
        let y = (0..4).fold(&x * 1.0, |x, _| {
            region(site, || x.matmul(&x.tr()).sin().cos().matmul(&x) * 0.1)
        });
        backward_from_sum(y, &[&x])
    };
    let (plain, run) = (Run::plain(program), Run::of(program));
    run.assert_equals(&plain);
    (plain, run)
}

#[track_caller]
fn assert_warns_of(run: &Run, least: usize) {
    assert_eq!(run.held - LOSS_BYTES, least);
    let warnings = run.warnings_with(UNMET);
    assert!(
        matches!(warnings[..], [one] if one.contains(&format!("{least} bytes"))),
        "{warnings:?}"
    );
}

#[test]
fn one_that_cannot_be_met_runs_with_the_least_and_names_it() {
    let _alone = alone();
    let least = 4 * BOUNDARY;
    let site = |bytes| fresh_site(Policy::new().budget(Budget::Bytes(bytes as u64)));
    for bytes in [1, least - 1] {
        assert_warns_of(&attention(site(bytes), 64).1, least);
    }
    let (_, run) = attention(site(least), 64);
    assert_eq!(
        (run.held - LOSS_BYTES, run.warnings_with(UNMET).len()),
        (least, 0)
    );
}

#[test]
fn one_short_batch_does_not_end_a_run() {
    let _alone = alone();
    let site = fresh_site(Policy::new().budget(Budget::Percent(25.0)));
    let [before, (_, short), after] = [64, 8, 64].map(|tokens| attention(site, tokens));
    assert_warns_of(&short, 4 * BOUNDARY / 8);
    for (plain, run) in [before, after] {
        assert!(run.held - LOSS_BYTES <= plain.held / 4);
        assert_eq!(run.warnings_with(UNMET), [""; 0]);
    }
}

#[test]
fn the_terminal_hears_of_it_once() {
    const IS_CHILD: &str = "IS_BUDGET_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        let site = fresh_site(Policy::new().budget(Budget::Percent(25.0)));
        return [8, 64, 8, 9]
            .into_iter()
            .for_each(|tokens| drop(attention(site, tokens)));
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let [printed, warned] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(printed.contains("ok. 1 passed"), "{printed}");
    assert_eq!(warned.matches(UNMET).count(), 1, "{warned}");
}

#[test]
fn a_region_whose_inputs_outweigh_what_it_saves_still_runs() {
    let site = fresh_site(Policy::new().budget(Budget::Percent(100.0)));
    let (plain, [first, ..]) = compare(|| {
        let x = input();
        model_is_built();
        let [u, v]: [Tensor; 2] = [&x * 2.0, &x + 0.1];
        let y = region(site, move || (u + v).relu());
        backward_from_sum(y, &[&x])
    });
    // Holding the result in place of the inputs meets it.
    if first.held > plain.held {
        assert_warns_of(&first, 2 * BOUNDARY);
    } else {
        assert_eq!(first.warnings_with(UNMET), [""; 0]);
    }
}
