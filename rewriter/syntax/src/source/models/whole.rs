//! What `--whole` wraps: the outermost code on the way from the loss to the layers.
//!
//! Where the files train a model, the way starts at each backward pass, and follows the values that
//! go into it. A library has no backward pass, so there it starts at the functions that run layers
//! and that no other such function calls.

use std::collections::BTreeSet;

use super::body::{CallSite, Callee};
use super::graph::{FunctionId, Models};
use super::outline::Role;
use crate::source::job::Statement;
use crate::vocabulary::{is_backward, is_forward, suggests_inference, suggests_loss};

/// What `--whole` does to one file.
#[derive(Clone, Debug, Default)]
pub struct WholePlan {
    /// The functions that become one region, each as `name` or `Type::name`.
    pub functions: Vec<String>,
    /// The statements to wrap, where a model has no function of its own.
    pub statements: Vec<Statement>,
    /// The layers that none of those takes in.
    pub left_outside: Vec<LeftOutside>,
}

/// A loop over layers that no loss is known to lead to, or a model's call that no mark can wrap.
#[derive(Clone, Debug)]
pub struct LeftOutside {
    /// Its line, counted from 1.
    pub line: usize,
    /// `name` or `Type::name`.
    pub function: String,
    /// Whether it is a loop.
    pub is_loop: bool,
}

#[derive(Default)]
pub(super) struct Choice {
    pub(super) functions: BTreeSet<FunctionId>,
    /// Each statement, with its function.
    statements: BTreeSet<(FunctionId, Statement)>,
    /// The functions that those statements run.
    run_by_statements: BTreeSet<FunctionId>,
    /// The function and the line of each call that trains and cannot be wrapped.
    missed_calls: BTreeSet<(FunctionId, usize)>,
}

/// How plainly a function is the start of a forward pass that trains. The plainest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Loss,
    Forward,
    Other,
}

impl Models<'_> {
    /// The plan for each of the first `files` files.
    pub fn whole_plans(&self, files: usize) -> Vec<WholePlan> {
        let mut choice = self.trained();
        let missed_calls = std::mem::take(&mut choice.missed_calls);
        if choice.functions.is_empty() && choice.statements.is_empty() {
            choice = self.outermost(|name| !suggests_inference(name));
        }
        if choice.functions.is_empty() && choice.statements.is_empty() {
            choice = self.outermost(|_| true);
        }

        let mut plans = vec![WholePlan::default(); files];
        for &id in &choice.functions {
            plans[self.file(id)]
                .functions
                .push(self.function(id).full_name.clone());
        }
        for &(id, statement) in &choice.statements {
            plans[self.file(id)].statements.push(statement);
        }
        let mut leave_outside = |id: FunctionId, line, is_loop| {
            plans[self.file(id)].left_outside.push(LeftOutside {
                line,
                function: self.function(id).full_name.clone(),
                is_loop,
            });
        };
        for &(id, line) in &missed_calls {
            leave_outside(id, line, false);
        }
        let covered = self.reach(&choice.functions | &choice.run_by_statements);
        for id in self.ids() {
            let function = self.function(id);
            if !covered.contains(&id) && !function.by_attribute {
                for each in &function.layer_loops {
                    leave_outside(id, each.line, true);
                }
            }
        }
        plans
    }

    /// The functions of a file that could be one region, for a user who names some.
    pub fn possible_regions(&self, file: usize) -> Vec<String> {
        let mut names = Vec::new();
        for id in self.ids().filter(|id| self.file(*id) == file) {
            let function = self.function(id);
            let computes = self.returns_tensors(id) || is_forward(&function.name);
            if function.role == Role::BuildsClosure || (computes && !self.trainers.contains(&id)) {
                names.push(function.full_name.clone());
            }
        }
        names
    }

    /// The calls whose results go into a backward pass.
    pub(super) fn trained(&self) -> Choice {
        let mut choice = Choice::default();
        for &trainer in &self.trainers {
            let body = &self.function(trainer).body;
            let runs_backward = |call: &&CallSite| {
                let known = self.targets(trainer, call).known;
                is_backward(&call.name) || known.iter().any(|id| self.trainers.contains(id))
            };
            let backwards: Vec<_> = body.calls.iter().filter(runs_backward).collect();
            for call in body.calls_feeding(&backwards) {
                // A region must end before its backward pass begins.
                let mut statement = call.statement;
                if backwards
                    .iter()
                    .any(|backward| backward.statement == statement)
                {
                    statement = None;
                }
                self.take_trained_call(trainer, call, statement, &mut choice);
            }
        }
        // An agent's actions lead to its loss too, but through its environment and not by autograd.
        let all = choice.functions.clone();
        let is_inference = |id: &FunctionId| suggests_inference(&self.function(*id).name);
        choice.functions.retain(|id| {
            let mut others = all.iter().filter(|other| self.have_one_owner(*id, **other));
            !is_inference(id) || others.all(is_inference)
        });
        choice
    }

    /// A mark on `statement` would wrap `call`.
    fn take_trained_call(
        &self,
        trainer: FunctionId,
        call: &CallSite,
        statement: Option<Statement>,
        choice: &mut Choice,
    ) {
        let targets = self.targets(trainer, call);
        let is_builder = |id: &FunctionId| self.function(*id).is_builder();
        if !call.is_layer || !targets.known.iter().all(is_builder) {
            let all = targets.known.into_iter().chain(targets.guessed);
            choice
                .functions
                .extend(all.filter(|id| self.is_forward_pass(*id)));
            return;
        }
        let Some(statement) = statement else {
            // No mark reaches the call, so the model is wrapped where it is written, if that is known.
            if targets.known.is_empty() && !self.calls_simple_layer(call) {
                let line = call.projection.as_ref().map(|projection| projection.line);
                choice.missed_calls.extend(line.map(|line| (trainer, line)));
            }
            for id in targets.known {
                self.take_model(id, choice);
            }
            return;
        };
        choice.statements.insert((trainer, statement));
        choice.run_by_statements.extend(&targets.known);
        if targets.known.is_empty() && is_forward(&call.name) && !self.calls_simple_layer(call) {
            // The model came from the trainer's caller, and may be any.
            let is_model = |id: &FunctionId| is_builder(id) || is_forward(&self.function(*id).name);
            choice.run_by_statements.extend(self.ids().filter(is_model));
        }
    }

    /// The models that no other model runs, among the functions whose names are `wanted`.
    fn outermost(&self, wanted: impl Fn(&str) -> bool) -> Choice {
        let is_model = |id: &FunctionId| {
            let function = self.function(*id);
            function.is_builder() || (wanted(&function.name) && self.is_forward_pass(*id))
        };
        let models = self.ids().filter(is_model);
        let models: Vec<_> = models.map(|id| (id, self.reach([id]))).collect();
        let mut roots = Vec::new();
        for (id, reached) in &models {
            let runs_it = |(other, theirs): &(FunctionId, BTreeSet<_>)| {
                theirs.contains(id) && !reached.contains(other) && !self.is_shortcut(*other, *id)
            };
            if !models.iter().any(runs_it) {
                roots.push((self.rank(*id), *id, reached));
            }
        }
        roots.sort();

        let mut choice = Choice::default();
        let mut covered = BTreeSet::new();
        for &(rank, id, reached) in &roots {
            let has_plainer_sibling = roots
                .iter()
                .any(|&(other_rank, other, _)| other_rank < rank && self.have_one_owner(id, other));
            let is_stray_helper =
                self.function(id).owner.is_none() && rank == Rank::Other && roots[0].0 < rank;
            let mut uncovered = reached.difference(&covered);
            let adds_a_loop = uncovered.any(|id| !self.function(*id).layer_loops.is_empty());
            if adds_a_loop || !(has_plainer_sibling || is_stray_helper) {
                self.take_model(id, &mut choice);
                covered.extend(reached);
            }
        }
        choice
    }

    /// Whether `helper` is just one more way to run `forward`, which a library's users call too.
    fn is_shortcut(&self, helper: FunctionId, forward: FunctionId) -> bool {
        let function = self.function(helper);
        (self.rank(helper), self.rank(forward)) == (Rank::Other, Rank::Forward)
            && function.layer_loops.is_empty()
            && (function.owner.is_none() || self.have_one_owner(helper, forward))
    }

    /// A `Sequential` has no code around its layers, so they are wrapped where they are added.
    fn take_model(&self, model: FunctionId, choice: &mut Choice) {
        let mut waiting = vec![model];
        let mut seen = BTreeSet::new();
        while let Some(id) = waiting.pop() {
            let function = self.function(id);
            if !seen.insert(id) {
                continue;
            }
            if function.role == Role::BuildsClosure || self.is_forward_pass(id) {
                choice.functions.insert(id);
                continue;
            }
            if !function.is_builder() {
                continue;
            }
            let additions = function.layer_loops.iter().chain(&function.chains);
            let additions: Vec<_> = additions.map(|statement| (id, *statement)).collect();
            if additions.is_empty() {
                // It passes on a model that other code makes.
                let callees = self.callees_of(id);
                let others = |callee| {
                    callees
                        .iter()
                        .copied()
                        .filter(move |other| *other != callee && *other != id)
                };
                let is_outermost =
                    |callee: &&FunctionId| !self.reach(others(**callee)).contains(callee);
                waiting.extend(callees.iter().filter(is_outermost));
            } else {
                choice.statements.extend(additions);
                choice.run_by_statements.insert(id);
            }
        }
    }

    fn rank(&self, id: FunctionId) -> Rank {
        let function = self.function(id);
        let mut calls = function.body.calls.iter();
        if suggests_loss(&function.name) || calls.any(|call| suggests_loss(&call.name)) {
            Rank::Loss
        } else if function.is_builder() || is_forward(&function.name) {
            Rank::Forward
        } else {
            Rank::Other
        }
    }

    fn have_one_owner(&self, one: FunctionId, other: FunctionId) -> bool {
        let owner = &self.function(one).owner;
        owner.is_some() && *owner == self.function(other).owner
    }

    /// Whether the function takes tensors through layers, and leaves backward to its caller.
    fn is_forward_pass(&self, id: FunctionId) -> bool {
        if !self.returns_tensors(id) || self.trainers.contains(&id) {
            return false;
        }
        let function = self.function(id);
        let is_loss_type = function.owner.as_deref().is_some_and(suggests_loss);
        // A layer may do its work with operators that no list here names.
        (is_forward(&function.name) && !is_loss_type)
            || self
                .reach([id])
                .into_iter()
                .any(|id| self.calls_a_layer(id))
    }

    fn calls_a_layer(&self, id: FunctionId) -> bool {
        let function = self.function(id);
        let is_layer_call = |call: &CallSite| match &call.callee {
            _ if call.is_layer => true,
            Callee::Method(place) => {
                call.name == "step" && self.types.name_a_layer(&self.type_of(place))
            }
            Callee::Function(_) => false,
        };
        let mut calls = function
            .body
            .calls
            .iter()
            .filter(|call| call.records_gradients);
        !function.layer_loops.is_empty() || calls.any(is_layer_call)
    }

    pub(super) fn calls_simple_layer(&self, call: &CallSite) -> bool {
        match &call.callee {
            Callee::Method(place) => self.types.name_a_simple_layer(&self.type_of(place)),
            Callee::Function(_) => false,
        }
    }
}
