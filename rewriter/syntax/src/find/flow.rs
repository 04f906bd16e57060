//! Follows values through variables, as from one round of a loop to the next.
//!
//! The analysis goes by names alone. It ignores the order of statements, since in a loop a later
//! statement runs before the next round's earlier one.

use std::collections::HashSet;

use syn::visit::{self, Visit};
use syn::{Expr, Ident, Pat};

use crate::ast::{any_expr, bindings, for_each_expr, is_compound_assignment, variable, variables};
use crate::call::Call;
use crate::vocabulary::is_backward;

/// The variables that are assigned anywhere in `expr`.
pub(super) fn assigned_variables(expr: &Expr) -> Vec<&Ident> {
    let mut names = Vec::new();
    for_each_expr(expr, |inner| match inner {
        Expr::Assign(assign) => names.extend(variable(&assign.left)),
        Expr::Binary(binary) if is_compound_assignment(&binary.op) => {
            names.extend(variable(&binary.left));
        }
        _ => {}
    });
    names
}

/// Whether `expr` has a backward pass in it, as a training loop does.
pub(super) fn runs_backward(expr: &Expr) -> bool {
    any_expr(expr, |inner| {
        Call::of(inner).is_some_and(|call| is_backward(&call.name))
    })
}

/// A `let`, an assignment or a `push`, which stores the value of `source` in `targets`.
struct Flow<'a> {
    source: &'a Expr,
    targets: Vec<&'a Ident>,
}

/// All the flows in a loop or in a function.
#[derive(Default)]
pub(super) struct Flows<'a> {
    flows: Vec<Flow<'a>>,
}

impl<'a> Flows<'a> {
    /// `accumulator` is the parameter that gets the value of `body` in the next round of a `fold`.
    pub(super) fn of_loop(body: &'a Expr, accumulator: Option<&'a Pat>) -> Self {
        let mut flows = Self::default();
        if let Some(accumulator) = accumulator {
            flows.add(body, bindings(accumulator));
        }
        flows.visit_expr(body);
        flows
    }

    pub(super) fn of_function(body: &'a syn::Block) -> Self {
        let mut flows = Self::default();
        flows.visit_block(body);
        flows
    }

    fn add(&mut self, source: &'a Expr, targets: Vec<&'a Ident>) {
        self.flows.push(Flow { source, targets });
    }

    /// Whether the result of `call` flows into a variable that `destination` mentions.
    pub(super) fn reaches(&self, call: &Expr, destination: &Expr) -> bool {
        let mut reached: HashSet<&Ident> = HashSet::new();
        loop {
            let count_before = reached.len();
            for flow in &self.flows {
                let carries_result = any_expr(flow.source, |inner| {
                    std::ptr::eq(inner, call)
                        || variable(inner).is_some_and(|name| reached.contains(name))
                });
                if carries_result {
                    // A write to one field of `self` must not count for all of its fields.
                    reached.extend(flow.targets.iter().filter(|name| **name != "self"));
                }
            }
            if reached.len() == count_before {
                break;
            }
        }
        variables(destination)
            .iter()
            .any(|name| reached.contains(name))
    }
}

impl<'a> Visit<'a> for Flows<'a> {
    fn visit_local(&mut self, local: &'a syn::Local) {
        if let Some(init) = &local.init {
            self.add(&init.expr, bindings(&local.pat));
        }
        visit::visit_local(self, local);
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Assign(assign) => self.add(&assign.right, variables(&assign.left)),
            Expr::Binary(binary) if is_compound_assignment(&binary.op) => {
                self.add(&binary.right, variables(&binary.left));
            }
            Expr::Let(test) => self.add(&test.expr, bindings(&test.pat)),
            Expr::MethodCall(call) if call.method == "push" => {
                for pushed in &call.args {
                    self.add(pushed, variables(&call.receiver));
                }
            }
            _ => {}
        }
        visit::visit_expr(self, expr);
    }
}
