//! Runs a random program.

use tch::{Device, Kind, Tensor, nn};
use tch_checkpoint::__private::{Counter, Site, Turn};
use tch_checkpoint::Policy;

use super::habits::{Conduct, Context, reentrant_site};
use super::operators::SQUARE;
use super::syntax::Statement;
use crate::support::*;

/// One program's sites, none of which another program has used.
pub(super) struct Sites {
    by_policy: Vec<(Policy, Site)>,
    reentrant: Site,
}

impl Sites {
    pub(super) fn new(policies: &[Policy]) -> Self {
        let with_site = |policy: &Policy| (policy.clone(), fresh_site(policy.clone()));
        Self {
            by_policy: policies.iter().map(with_site).collect(),
            reentrant: reentrant_site(),
        }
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
    /// The first line of backward's error.
    pub(super) refusal: Option<String>,
}

impl Outcome {
    /// Where the program is all regions, the loss is all else that forward leaves allocated.
    pub(super) fn of(program: &[Statement], sites: &Sites, conduct: Conduct, step: usize) -> Self {
        let (mut registers, mut refusal) = (Vec::new(), None);
        let run = Run::of(|| {
            let store = nn::VarStore::new(Device::Cpu);
            let leaves = ["0", "1"].map(|name| store.root().randn(name, &SQUARE, 0.0, 0.3));
            let (weights, head) = (Tensor::rand(SQUARE, FLOAT), leaf(&[1]));
            conduct.before_forward(&leaves);
            model_is_built();
            let mut machine = Machine {
                sites,
                counters: sites
                    .by_policy
                    .iter()
                    .map(|(_, site)| site.counter(None))
                    .collect(),
                context: Context {
                    parameters: &leaves,
                    reentrant: sites.reentrant,
                    step,
                },
                weights: &weights,
                registers: leaves.iter().map(|leaf| leaf * 1.0).collect(),
                terms: Vec::new(),
            };
            machine.execute(program);
            registers = machine.registers.iter().map(bits).collect();
            let loss =
                conduct.after_forward(machine.into_loss(), &store, &leaves) + head.sum(Kind::Float);
            forward_is_done();
            refusal = try_backward(&loss).err();
            let reached = leaves.iter().filter(|_| refusal.is_none());
            reached.map(Tensor::grad).collect()
        });
        Self {
            run,
            registers,
            refusal,
        }
    }

    pub(super) fn equals(&self, plain: &Self) -> bool {
        self.registers == plain.registers && self.run.results == plain.run.results
    }
}

struct Machine<'a> {
    sites: &'a Sites,
    counters: Vec<Counter>,
    context: Context<'a>,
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
                    let guard = self.turn(policy).begin();
                    self.execute(body);
                    guard.end(());
                }
                Statement::Habit(habit, one) => {
                    self.registers.extend(habit.apply(&get(one), &self.context))
                }
            }
        }
    }

    /// A policy that picks among layers gets a loop's turns, and any other a whole method's.
    fn turn(&mut self, policy: usize) -> Turn {
        let index = policy % self.counters.len();
        match &self.sites.by_policy[index] {
            (policy, site) if policy.every.or(policy.first).is_none() => site.whole(),
            _ => self.counters[index].next_turn(),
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
