//! Runs a random program.

use std::cell::OnceCell;

use tch::{Kind, Tensor};
use tch_checkpoint::__private::Site;
use tch_checkpoint::Policy;

use super::operators::SQUARE;
use super::syntax::Statement;
use crate::support::*;

/// One program's sites: a fresh one for each policy that it uses.
pub(super) struct Sites(Vec<(Policy, OnceCell<Site>)>);

impl Sites {
    pub(super) fn new(policies: impl IntoIterator<Item = Policy>) -> Self {
        Self(
            policies
                .into_iter()
                .map(|policy| (policy, OnceCell::new()))
                .collect(),
        )
    }

    fn get(&self, policy: usize) -> Site {
        let (policy, site) = &self.0[policy % self.0.len()];
        *site.get_or_init(|| fresh_site(policy.clone()))
    }
}

/// Where a register that is counted from the newest lies among `count`.
pub(super) fn place(register: usize, count: usize) -> usize {
    count - 1 - register % count
}

/// What one step gave.
pub(super) struct Outcome {
    /// Its results are the gradients.
    pub(super) run: Run,
    pub(super) registers: Vec<Option<(Vec<i64>, Vec<u8>)>>,
    pub(super) is_refused: bool,
}

impl Outcome {
    /// Outside the regions, forward leaves only the loss allocated.
    pub(super) fn of(program: &[Statement], sites: &Sites) -> Self {
        let (mut registers, mut is_refused) = (Vec::new(), false);
        let run = Run::of(|| {
            let leaves = [(); 2].map(|()| leaf(&SQUARE));
            let weights = Tensor::rand(SQUARE, FLOAT);
            model_is_built();
            let mut machine = Machine {
                sites,
                weights: &weights,
                registers: leaves.iter().map(|leaf| leaf * 1.0).collect(),
                terms: vec![leaves[0].sum(Kind::Float)],
            };
            machine.execute(program);
            registers = machine.registers.iter().map(bits).collect();
            let loss = machine.into_loss();
            forward_is_done();
            is_refused = loss.f_backward().is_err();
            let reached = leaves.iter().filter(|_| !is_refused);
            reached.map(Tensor::grad).collect()
        });
        Self {
            run,
            registers,
            is_refused,
        }
    }

    pub(super) fn equals(&self, plain: &Self) -> bool {
        self.registers == plain.registers && self.run.results == plain.run.results
    }
}

struct Machine<'a> {
    sites: &'a Sites,
    weights: &'a Tensor,
    registers: Vec<Tensor>,
    terms: Vec<Tensor>,
}

impl Machine<'_> {
    fn execute(&mut self, program: &[Statement]) {
        for statement in program {
            let count = self.registers.len();
            let get = |register| self.registers[place(register, count)].shallow_clone();
            match *statement {
                Statement::Make(kind, like) => self.registers.push(kind.make(&get(like))),
                Statement::Compute(kind, one, other) => {
                    self.registers.push(kind.apply(&get(one), &get(other)));
                }
                Statement::View(kind, one) => self.registers.push(kind.of(&get(one))),
                // What autograd refuses, it refuses in both runs.
                Statement::Write(kind, one, other) => drop(kind.apply(&mut get(one), &get(other))),
                Statement::Forget(register) if count > 2 => self.forget(place(register, count)),
                Statement::Forget(_) => {}
                Statement::Region(policy, ref body) => {
                    region(self.sites.get(policy), || self.execute(body));
                }
            }
        }
    }

    fn forget(&mut self, place: usize) {
        let weighted = self.registers.remove(place) * self.weights;
        self.terms.push(weighted.sum(Kind::Float));
    }

    fn into_loss(mut self) -> Tensor {
        while !self.registers.is_empty() {
            self.forget(0);
        }
        Tensor::stack(&self.terms, 0).sum(Kind::Float)
    }
}
