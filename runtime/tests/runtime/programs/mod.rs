//! Random programs of factories, views, writes, aliases, random operators and regions.

mod allowance;
mod habits;
mod machine;
mod operators;
mod syntax;
mod training;

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner};
use tch_checkpoint::{Mode, Peak, Policy, set_mode};

use self::allowance::allowance;
use self::habits::Conduct;
use self::machine::{Outcome, Sites};
use self::operators::BYTES;
use self::syntax::{Statement, policies, programs};
use crate::support::*;

/// `PROPTEST_CASES` sets how many programs it runs.
fn runner(seed: u64) -> TestRunner {
    TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..ProptestConfig::default()
    })
}

/// Runs each program plain, and then as a first, a verified and a later step, which must equal the
/// plain one. Those that backward accepts must also pass `check`.
fn for_each_step(
    seed: u64,
    policies: &[Policy],
    check: impl Fn(&[Statement], Mode, &Run) -> TestCaseResult,
) {
    let _alone = alone();
    let mut runner = runner(seed);
    let (cases, replaying) = (runner.config().cases, Cell::new(0));
    let verdict = runner.run(&programs(), |program| {
        let sites = Sites::new(policies);
        set_mode(Mode::Off);
        let plain = Outcome::of(&program, &sites, Conduct::default(), 0);
        for mode in [Mode::On, Mode::Verify, Mode::On] {
            set_mode(mode);
            let outcome = Outcome::of(&program, &sites, Conduct::default(), 0);
            prop_assert!(outcome.equals(&plain), "differs in mode {mode:?}");
            if outcome.refusal.is_none() {
                check(&program, mode, &outcome.run)?;
            }
            let has_replayed = mode == Mode::Verify && outcome.run.replayed() > 0;
            replaying.set(replaying.get() + u32::from(has_replayed));
        }
        Ok(())
    });
    verdict.unwrap();
    assert!(
        replaying.get() > cases / 2,
        "only {} programs replayed anything",
        replaying.get()
    );
}

fn check_report(mode: Mode, run: &Run) -> TestCaseResult {
    let (reported, allocated) = (run.reported(), run.held - LOSS_BYTES);
    prop_assert_eq!(
        reported,
        allocated,
        "the report is wrong in mode {:?}",
        mode
    );
    Ok(())
}

fn assert_report_is_right(program: &[Statement]) {
    let _alone = alone();
    let outcome = Outcome::of(program, &Sites::new(&policies()), Conduct::default(), 0);
    assert!(outcome.run.reported() > 0);
    check_report(Mode::On, &outcome.run).unwrap();
}

#[test]
fn they_equal_their_plain_run_and_the_report_equals_the_allocator() {
    for_each_step(1, &policies(), |_, mode, run| check_report(mode, run));
}

#[test]
fn a_peak_is_exceeded_only_with_a_warning() {
    let (met, unmet) = (Cell::new(0), Cell::new(0));
    for (seed, tensors) in [(3, 8), (4, 11)] {
        let limit = tensors * BYTES;
        let policy = Policy::new().peak(Peak::Bytes(limit as u64));
        for_each_step(seed, &[policy], |_, _, run| {
            let Some(peak) = &run.report.peak else {
                return Ok(());
            };
            let is_met = run.warnings_with("cannot be met").is_empty();
            prop_assert_eq!(is_met, peak.bytes <= limit);
            // The meter also counts the two registers that come before the first region.
            prop_assert!(
                !is_met || run.peak <= limit + 2 * BYTES,
                "{} of {limit}",
                run.peak
            );
            let count = if is_met { &met } else { &unmet };
            count.set(count.get() + 1);
            Ok(())
        });
    }
    assert!(met.get() > 100 && unmet.get() > 100, "{met:?}, {unmet:?}");
}

#[test]
fn by_default_they_hold_only_inputs_dropout_bits_and_what_cannot_be_replayed() {
    for_each_step(2, &[Policy::new()], |program, mode, run| {
        let (held, allowed) = (run.held - LOSS_BYTES, allowance(program));
        // Verify mode also holds a region's saved results.
        prop_assert!(
            mode == Mode::Verify || held <= allowed,
            "held {held} of {allowed}"
        );
        check_report(mode, run)
    });
}

/// The zeros have no history when the second region first sees them, and get one from a write.
#[test]
fn the_report_counts_an_input_that_a_write_made_an_activation() {
    use self::operators::{Factory::Zeros, Operator::*, View::Transpose, Write::*};
    use Statement::*;
    let innermost = vec![
        Compute(Product, 1, 1),
        View(Transpose, 3),
        Write(CopyRow, 0, 1),
        Compute(Noise, 1, 0),
        View(Transpose, 1),
        Make(Zeros, 0),
    ];
    let inner = vec![Write(Add, 0, 0), Make(Zeros, 0), Region(0, innermost)];
    let program = [
        Region(0, vec![Make(Zeros, 0), View(Transpose, 1)]),
        Region(7, vec![Region(0, inner), Compute(Sin, 1, 0)]),
    ];
    assert_report_is_right(&program);
}

/// The zeros have no history, and the model lets go of them only after the last region.
#[test]
fn a_budget_counts_what_an_earlier_region_made_before_backward_begins() {
    use self::operators::{Factory::*, Operator::Sin, View::Transpose, Write::*};
    use Statement::*;
    let inner = vec![
        Write(Add, 1, 0),
        Make(EmptyBySlices, 2),
        Write(IndexAdd, 0, 1),
    ];
    let program = [
        Region(0, vec![Make(Zeros, 0), Make(Zeros, 0), View(Transpose, 2)]),
        Region(
            7,
            vec![Region(0, inner), Compute(Sin, 0, 0), Compute(Sin, 0, 0)],
        ),
    ];
    assert_report_is_right(&program);
}

#[test]
fn a_budget_makes_room_for_a_later_regions_write_before_backward_begins() {
    use self::operators::{Factory::*, Operator::Product, View::Transpose, Write::CopyRow};
    use Statement::*;
    let full = vec![
        Make(Zeros, 0),
        Make(Rand, 0),
        View(Transpose, 2),
        Compute(Product, 0, 1),
        Compute(Product, 0, 0),
        Forget(0),
    ];
    let program = [Region(6, full), Region(0, vec![Write(CopyRow, 1, 1)])];
    assert_report_is_right(&program);
}
