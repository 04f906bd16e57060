//! Random programs with the habits of training code, over several steps.

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use tch_checkpoint::{Mode, Policy, set_mode};

use super::habits::{Conduct, Habit, RawWrite, Use, is_from_reentrant_site};
use super::machine::{Outcome, Sites};
use super::operators::{Operator, Write};
use super::runner;
use super::syntax::{self, Statement, register, simple};
use crate::support::*;

const STEPS: usize = 3;

fn policies() -> Vec<Policy> {
    let picking = [Policy::new().every(2), Policy::new().first(1)];
    [syntax::policies(), picking.to_vec()].concat()
}

fn habit() -> impl Strategy<Value = Statement> {
    let after = select(&[Use::Nothing, Use::Read, Use::Saved][..]);
    let first_step = prop_oneof![6 => Just(0), 1 => 1..STEPS];
    let raw_write =
        (after, any::<bool>(), first_step).prop_map(|(after, is_declared, first_step)| RawWrite {
            after,
            is_declared,
            first_step,
        });
    let habit = prop_oneof![
        3 => (0..2_usize).prop_map(Habit::Linear),
        5 => (0..2_usize).prop_map(Habit::Bias),
        2 => Just(Habit::Loader),
        3 => raw_write.prop_map(Habit::RawWrite),
        1 => (0..2_usize, any::<bool>())
            .prop_map(|(parameter, is_in_place)| Habit::Reentrant { parameter, is_in_place }),
    ];
    (habit, register()).prop_map(|(habit, one)| Statement::Habit(habit, one))
}

/// A later write to a saved result makes the plain run refuse, so few operators here save theirs.
fn seldom_refused() -> impl Strategy<Value = Statement> {
    (simple(), 0..6).prop_map(|(statement, dice)| match statement {
        Statement::Compute(Operator::Tanh | Operator::Softmax, one, other) if dice > 0 => {
            Statement::Compute(Operator::Sin, one, other)
        }
        other => other,
    })
}

/// Regions, with statements between them. Many of those write to what a region has read.
fn programs() -> impl Strategy<Value = Vec<Statement>> {
    let inside = prop_oneof![6 => seldom_refused(), 1 => habit()].boxed();
    let late_write = (select(Write::ALL), 0..64_usize, register())
        .prop_map(|(kind, one, other)| Statement::Write(kind, one, other));
    let outside = prop::collection::vec(prop_oneof![inside.clone(), late_write], 0..6);
    let stretch = (syntax::region(1, inside, policies().len()), outside);
    let stretch = stretch.prop_map(|(region, after)| [vec![region], after].concat());
    prop::collection::vec(stretch, 1..4).prop_map(|stretches| stretches.concat())
}

fn conduct() -> impl Strategy<Value = Conduct> {
    use Conduct::*;
    let unusual = &[Detached, Frozen(1), Frozen(2), Sgd, Adam, SetData][..];
    prop_oneof![Just(Usual), select(unusual)]
}

fn habits_of(program: &[Statement]) -> Vec<Habit> {
    let of_statement = |statement: &Statement| match statement {
        Statement::Habit(habit, _) => vec![*habit],
        Statement::Region(_, body) => habits_of(body),
        _ => Vec::new(),
    };
    program.iter().flat_map(of_statement).collect()
}

/// The documented limit that explains why a step is not the plain run's, if one does.
fn limit(
    habits: &[Habit],
    conduct: Conduct,
    step: usize,
    ours: &Outcome,
    plain: &Outcome,
) -> Option<&'static str> {
    let began_unseen = |habit: &Habit| matches!(habit, Habit::RawWrite(write) if !write.is_declared && (1..=step).contains(&write.first_step));
    let is_reentrant = |habit: &Habit| matches!(habit, Habit::Reentrant { .. });
    match (&ours.refusal, &plain.refusal) {
        _ if ours.registers != plain.registers => None,
        (Some(error), None) if is_from_reentrant_site(error) && conduct.changes_parameters() => {
            Some("refused: a reentrant layer's weight changed between its two runs")
        }
        (None, None) if habits.iter().any(is_reentrant) && differ_by_rounding(ours, plain) => {
            Some("last bits: a reentrant layer's gradients were summed in another order")
        }
        (Some(error), None) if error.contains("raw pointer") && habits.iter().any(began_unseen) => {
            Some("refused: an undeclared raw write began on a later step")
        }
        _ => None,
    }
}

fn differ_by_rounding(ours: &Outcome, plain: &Outcome) -> bool {
    let numbers = |bytes: &[u8]| {
        let words = bytes.as_chunks().0.iter();
        Vec::from_iter(words.map(|word| f32::from_ne_bytes(*word)))
    };
    let mut pairs = ours.run.results.iter().zip(&plain.run.results);
    pairs.all(|pair| {
        let (Some((_, ours)), Some((_, plain))) = pair else {
            return pair.0 == pair.1;
        };
        let (ours, plain) = (numbers(ours), numbers(plain));
        let largest = plain
            .iter()
            .fold(0.0, |most, number| number.abs().max(most));
        let mut pairs = ours.iter().zip(&plain);
        pairs.all(|(one, other)| (one - other).abs() <= largest * 1e-5)
    })
}

#[test]
fn none_differs_silently_and_none_is_refused_that_the_plain_run_accepts() {
    const REPLAYED: &str = "same, with replay";
    let _alone = alone();
    let mut runner = runner(3);
    let cases = runner.config().cases;
    let counts = RefCell::new(BTreeMap::<_, u32>::new());
    let trainings = (programs(), prop::array::uniform::<_, STEPS>(conduct()));
    let verdict = runner.run(&trainings, |(program, conducts)| {
        let (sites, habits) = (Sites::new(&policies()), habits_of(&program));
        let (mut met, mut has_replayed) = (None, false);
        for (step, conduct) in conducts.into_iter().enumerate() {
            let [plain, ours] = [Mode::Off, Mode::On].map(|mode| {
                set_mode(mode);
                Outcome::of(&program, &sites, conduct, step)
            });
            has_replayed |= ours.refusal.is_none() && ours.run.replayed() > 0;
            if !ours.equals(&plain) {
                let limit = limit(&habits, conduct, step, &ours, &plain);
                let refusals = (ours.refusal, plain.refusal);
                prop_assert!(
                    limit.is_some(),
                    "step {step} differs; ours and plain gave {refusals:?}"
                );
                met = met.or(limit);
            }
        }
        let same = if has_replayed {
            REPLAYED
        } else {
            "same, with nothing to replay"
        };
        *counts.borrow_mut().entry(met.unwrap_or(same)).or_default() += 1;
        Ok(())
    });
    verdict.unwrap();
    let counts = counts.take();
    println!("of {cases} programs:");
    for (what, count) in &counts {
        println!("{count:>8}  {what}");
    }
    assert!(counts[REPLAYED] > cases / 2);
}
