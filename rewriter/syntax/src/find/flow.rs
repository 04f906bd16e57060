//! How values move from one round of a loop to the next.

use std::collections::HashSet;

use syn::visit::{self, Visit};
use syn::{Expr, Ident, Pat};

use crate::ast::{bindings, for_each_expr, is_compound_assignment, variable, variables};
use crate::call::Call;
use crate::vocabulary::is_backward;

/// The variables that are assigned anywhere in `expr`.
pub(super) fn assigned(expr: &Expr) -> Vec<&Ident> {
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
    let mut found = false;
    for_each_expr(expr, |inner| {
        found |= Call::of(inner).is_some_and(|call| is_backward(&call.name));
    });
    found
}

/// The moves of values inside one loop: each takes an expression to some variables.
pub(super) struct Flows<'a>(Vec<(&'a Expr, Vec<&'a Ident>)>);

impl<'a> Flows<'a> {
    /// `accumulator` is the parameter that gets the value of `body`, as in `fold`.
    pub(super) fn of(body: &'a Expr, accumulator: Option<&'a Pat>) -> Self {
        let carried = accumulator.map(|into| (body, bindings(into)));
        let mut flows = Self(Vec::from_iter(carried));
        flows.visit_expr(body);
        flows
    }

    pub(super) fn of_function(body: &'a syn::Block) -> Self {
        let mut flows = Self(Vec::new());
        flows.visit_block(body);
        flows
    }

    /// Whether the result of `call` comes round to `input`, as a hidden state does.
    pub(super) fn feed_back(&self, call: &Expr, input: &Expr) -> bool {
        let mut reached: HashSet<&Ident> = HashSet::new();
        loop {
            let before = reached.len();
            for (source, targets) in &self.0 {
                let mut carries = false;
                for_each_expr(source, |inner| {
                    carries |= std::ptr::eq(inner, call)
                        || variable(inner).is_some_and(|name| reached.contains(name));
                });
                if carries {
                    reached.extend(targets.iter().filter(|name| **name != "self"));
                }
            }
            if reached.len() == before {
                return variables(input).iter().any(|name| reached.contains(name));
            }
        }
    }
}

impl<'a> Visit<'a> for Flows<'a> {
    fn visit_local(&mut self, local: &'a syn::Local) {
        if let Some(init) = &local.init {
            self.0.push((&init.expr, bindings(&local.pat)));
        }
        visit::visit_local(self, local);
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Assign(assign) => self.0.push((&assign.right, variables(&assign.left))),
            Expr::Binary(binary) if is_compound_assignment(&binary.op) => {
                self.0.push((&binary.right, variables(&binary.left)));
            }
            Expr::Let(test) => self.0.push((&test.expr, bindings(&test.pat))),
            Expr::MethodCall(call) if call.method == "push" => {
                for pushed in &call.args {
                    self.0.push((pushed, variables(&call.receiver)));
                }
            }
            _ => {}
        }
        visit::visit_expr(self, expr);
    }
}
