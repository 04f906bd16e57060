//! Random programs of views, writes, aliases, random operators and regions equal their plain run.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tch::{Kind, Tensor};
use tch_checkpoint::{Budget, Group, Keep, Mode, Policy, checkpoint_with, set_mode};

use crate::support::*;

const SIDE: i64 = 4;

/// Registers hold square tensors, which may share storage.
#[derive(Clone, Debug)]
enum Statement {
    Operator(u8, usize, usize),
    Forget(usize),
    Region(u8, Vec<Statement>),
}

/// A register, counted from the newest. Mostly a new one, so that operators meet on one storage.
fn register() -> impl Strategy<Value = usize> {
    prop_oneof![3 => 0..2_usize, 1 => 0..16_usize]
}

fn region(depth: u32) -> BoxedStrategy<Statement> {
    let simple = prop_oneof![
        10 => (0..24_u8, register(), register()).prop_map(|(kind, one, other)| Statement::Operator(kind, one, other)),
        1 => register().prop_map(Statement::Forget),
    ];
    let statement = match depth {
        0 => simple.boxed(),
        _ => prop_oneof![12 => simple, 1 => region(depth - 1)].boxed(),
    };
    let region = (0..8_u8, prop::collection::vec(statement, 3..16));
    region
        .prop_map(|(policy, body)| Statement::Region(policy, body))
        .boxed()
}

fn programs() -> impl Strategy<Value = Vec<Statement>> {
    prop::collection::vec(region(2), 1..3)
}

fn policy(kind: u8) -> Policy {
    match kind {
        0 => Policy::new().keep(Keep::Matmul),
        1 => Policy::new().keep(Keep::Operators(vec![
            "sin".into(),
            "add_".into(),
            "mul".into(),
        ])),
        2 => Policy::new().keep(Keep::All),
        3 => Policy::new().group(Group::Layers(4)),
        4 => Policy::new().budget(Budget::Bytes(1 << 20)),
        _ => Policy::new(),
    }
}

/// Most operators save only a temporary, so that later writes leave backward possible.
fn apply(kind: u8, one: &mut Tensor, other: &Tensor) -> Result<Option<Tensor>, tch::TchError> {
    let copy = |tensor: &Tensor| tensor * 0.75;
    let row = || Tensor::from_slice(&[2_i64]);
    let made = match kind {
        0 | 1 => copy(one).sin(),
        2 | 3 => copy(one) * copy(other),
        4 => copy(one).matmul(&copy(other)),
        5 => &*one + other,
        6 => one.tanh(),
        7 => one.dropout(0.3, true),
        8 => copy(one) * one.empty_like().uniform_(0.0, 1.0),
        9 => one.tr(),
        10 => one.shallow_clone(),
        11 => one.detach(),
        12 => one.zeros_like(),
        13 => copy(one).softmax(0, Kind::Float).tr(),
        // Autograd refuses these, and takes long to say so.
        _ if one.requires_grad() && one.is_leaf() => return Ok(None),
        _ => {
            match kind {
                14 | 15 => drop(one.f_add_(&copy(other).sin())?),
                16 => drop(one.f_mul_scalar_(1.25)?),
                17 => one.get(1).f_copy_(&copy(other).get(3))?,
                18 => drop(one.narrow(1, 1, 2).f_add_scalar_(0.5)?),
                19 => drop(one.narrow(0, 0, 2).f_add_(&one.narrow(0, 2, 2))?),
                20 => one.f_copy_(&copy(other))?,
                21 => drop(one.f_index_add_(0, &row(), &copy(other).narrow(0, 0, 1))?),
                22 => drop(one.detach().f_normal_(0.0, 1.0)?),
                _ => drop(one.f_add_(&one.shallow_clone())?),
            }
            return Ok(None);
        }
    };
    Ok(Some(made))
}

fn execute(program: &[Statement], registers: &mut Vec<Tensor>, terms: &mut Vec<Tensor>) {
    for statement in program {
        let count = registers.len();
        let place = |register: &usize| count - 1 - register % count;
        match statement {
            Statement::Region(kind, body) => {
                checkpoint_with(&policy(*kind), || execute(body, registers, terms))
            }
            Statement::Forget(index) if registers.len() > 2 => {
                terms.push(total(&registers.remove(place(index))));
            }
            Statement::Forget(_) => {}
            Statement::Operator(kind, one, other) => {
                let other = registers[place(other)].shallow_clone();
                // What autograd refuses, it refuses in both runs.
                let made = apply(*kind, &mut registers[place(one)], &other);
                registers.extend(made.ok().flatten());
            }
        }
    }
}

/// The registers and the gradients, or the registers alone if backward is refused.
fn outcome(program: &[Statement]) -> Vec<Tensor> {
    let leaves = [(); 2].map(|()| leaf(&[SIDE, SIDE]));
    let mut registers: Vec<_> = leaves.iter().map(|leaf| leaf * 1.0).collect();
    let mut terms = vec![total(&leaves[0])];
    execute(program, &mut registers, &mut terms);
    let loss = Tensor::stack(
        &registers.iter().map(total).chain(terms).collect::<Vec<_>>(),
        0,
    )
    .sum(Kind::Float);
    let mut results: Vec<_> = registers
        .drain(..)
        .map(|register| register.detach().copy())
        .collect();
    forward_is_done();
    if loss.f_backward().is_ok() {
        results.extend(leaves.iter().map(Tensor::grad));
    }
    results
}

#[test]
fn random_programs_equal_their_plain_run() {
    let _alone = alone();
    let cases = ProptestConfig::default().cases * 2;
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases,
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let replaying = std::cell::Cell::new(0);
    let verdict = TestRunner::new(config).run(&programs(), |program| {
        let plain = Run::plain(|| outcome(&program));
        for mode in [Mode::On, Mode::Verify] {
            set_mode(mode);
            let run = Run::of(|| outcome(&program));
            prop_assert!(run.results == plain.results, "differs in mode {mode:?}");
            replaying.set(replaying.get() + u32::from(mode == Mode::On && run.replayed() > 0));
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
